"""Java programs: class paths resolved by Maven, and small drivers of our own."""

import hashlib
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from .base import ServerError, create_cache_entry, find_program, install_conda_package, run

JENA_VERSION = "5.6.0"  # The last that runs on Java 17.

_FAST_START_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
_BUILD_CLASSPATH = f"{_DEPENDENCY_PLUGIN}:build-classpath"
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)
_POM = """<project>
<modelVersion>4.0.0</modelVersion>
<groupId>syncd</groupId><artifactId>test-server</artifactId><version>0</version>
<dependencies>{}</dependencies>
</project>
"""


def resolve_classpath(name: str, *coordinates: str) -> str:
    """Return the class path of `group:artifact:version` coordinates and all they need."""
    with create_cache_entry(f"{name}-{_compute_digest(*coordinates)}") as directory:
        listing = directory / "classpath.txt"
        if not _are_jars_present(listing):
            dependencies = "\n".join(
                _DEPENDENCY.format(*coordinate.split(":")) for coordinate in coordinates
            )
            (directory / "pom.xml").write_text(_POM.format(dependencies))
            output = f"-Dmdep.outputFile={listing}"
            run(find_program("mvn"), "-B", "-q", _BUILD_CLASSPATH, output, cwd=directory)
        return listing.read_text()


def download_artifact(coordinates: str) -> Path:
    """Return the file of `group:artifact:version[:packaging]`, without its dependencies."""
    with create_cache_entry(coordinates.partition(":")[2].replace(":", "-")) as directory:
        output_directory = directory / "artifact"
        if not output_directory.exists():
            options = (f"-Dartifact={coordinates}", f"-DoutputDirectory={directory / 'partial'}")
            goal = f"{_DEPENDENCY_PLUGIN}:copy"
            run(find_program("mvn"), "-B", "-q", goal, *options, cwd=directory)
            (directory / "partial").rename(output_directory)
        return next(output_directory.iterdir())


def unpack_artifact(coordinates: str, prefixes: tuple[str, ...] = ("",)) -> Path:
    """Return a directory with an archive's files. `prefixes` selects those of a jar or war."""
    archive = download_artifact(coordinates)
    with create_cache_entry(f"{archive.name}-{_compute_digest(*prefixes)}") as directory:
        output_directory, partial_directory = directory / "files", directory / "partial"
        if not output_directory.exists():
            if archive.suffix == ".gz":
                partial_directory.mkdir(exist_ok=True)
                run("tar", "-xzf", archive, "-C", partial_directory)
            else:
                with zipfile.ZipFile(archive) as zip_file:
                    names = [name for name in zip_file.namelist() if name.startswith(prefixes)]
                    zip_file.extractall(partial_directory, names)
            partial_directory.rename(output_directory)
        return output_directory


def get_rdf_patch_classpath() -> str:
    """Return the class path of Jena's RDF Patch reader and writer."""
    return resolve_classpath("jena-rdfpatch", f"org.apache.jena:jena-rdfpatch:{JENA_VERSION}")


def compile_java(source: Path, classpath: str) -> str:
    """Compile a source file, and return the class path that runs it."""
    with create_cache_entry(
        f"{source.stem}-{_compute_digest(source.read_text(), classpath)}"
    ) as directory:
        done = directory / "compiled"
        if not done.exists():
            options = ("--release", "17", "-encoding", "UTF-8", "-proc:none")
            run(_find_jdk_program("javac"), *options, "-cp", classpath, "-d", directory, source)
            done.touch()
        return os.pathsep.join([str(directory), classpath])


def build_java_command(
    classpath: str,
    main: str,
    *arguments: str,
    heap: str = "1g",
    properties: Mapping[str, object] | None = None,
    min_version: int | None = None,
) -> list[str]:
    """Return the command that runs a class. SYNCD_JVM_OPTIONS replaces the fast-start flags."""
    options = [f"-Xmx{heap}", "-Xms64m", "-Dfile.encoding=UTF-8"]
    options += os.environ.get("SYNCD_JVM_OPTIONS", _FAST_START_OPTIONS).split()
    options += [f"-D{name}={value}" for name, value in (properties or {}).items()]
    program = install_java(min_version) if min_version else _find_jdk_program("java")
    return [program, *options, "-cp", classpath, main, *arguments]


def install_java(min_version: int) -> str:
    """Return a `java` of at least `min_version`: an installed one, or else conda-forge's."""
    default_home = Path(_find_jdk_program("java")).resolve().parents[1]
    for java_home in (default_home, *sorted(Path("/usr/lib/jvm").glob("*"))):
        release_file = java_home / "release"
        release = release_file.read_text() if release_file.exists() else ""
        version = re.search(r'^JAVA_VERSION="(\d+)', release, re.MULTILINE)
        if version and int(version[1]) >= min_version:
            return str(java_home / "bin" / "java")
    if prefix := install_conda_package(f"openjdk-{min_version}", f"openjdk>={min_version}"):
        return str(prefix / "bin" / "java")
    raise ServerError(f"install JDK {min_version} or later, or micromamba")


def _find_jdk_program(name: str) -> str:
    home = os.environ.get("JAVA_HOME")
    return find_program(name, Path(home, "bin")) if home else find_program(name)


def _are_jars_present(listing: Path) -> bool:
    # The jars are in Maven's own repository, which may be emptied without this cache.
    return listing.exists() and all(map(os.path.isfile, listing.read_text().split(os.pathsep)))


def _compute_digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]
