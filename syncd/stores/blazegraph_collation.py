"""Finds the IRIs and literals that Blazegraph's term dictionary would merge with other text.

The dictionary is keyed by ICU collation key. Of two terms with one key it keeps the first that it
sees, returns that one for both, and deletes both together. Rejecting all but one member of each
equivalence class keeps the remaining terms distinct.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain

from syncd import terms
from syncd.lazy_patterns import compile_lazily
from syncd.terms import Row

IDENTICAL_STRENGTH_PROPERTY = "com.bigdata.btree.keys.KeyBuilder.collator.strength=Identical"

# Measured with the collator of Blazegraph 2.1.5, at its default strength.
_IGNORED_CODE_POINTS = """
    0-8 E-1F 7F-84 86-9F AD 34F 488-489 591-5AF 5BD 5C4-5C5 600-603 610-61A 640 6D6-6DD 6DF-6E4
    6E7-6E8 6EA-6ED 70F 740 743-744 747-74A 7FA 951-952 F18-F19 F35 F37 F82-F83 F86-F87 FC6 17D3
    180A-180D 1A7F 1B6B-1B73 1CD0-1CE8 200B-200F 202A-202E 2060-2064 206A-206F 2D7F A670-A672
    A8E0-A8F1 FE00-FE0F FE21 FE23-FE26 FE73 FEFF FFF9-FFFB 110BD 1D165-1D169 1D16D-1D182
    1D185-1D18B 1D1AA-1D1AD 1D242-1D244 E0001 E0020-E007F E0100-E01EF
"""
# Without these, each sequence of collation elements has only one NFC text. Where several characters
# collate equally, the most common one is not listed.
_VARIANT_CODE_POINTS = """
    132 13F-140 1C7 1CA 1F1 2A3 2A6 30D-30E 312 315 317-31A 31C-320 329-32C 32F 333 335 337-338
    33A-33F 346-34E 350-357 359-35F 362-36F 384 484-487 5BA 5C7 676 678 741-742 745-746 81D 81F-820
    822-823 825 827 829-82A 859-85B 900 953-954 C78-C7E D4E F77 F79 17CC-17D1 17DD 19DA 1A59 1A5B
    1BC4 1BCD 1BDA 1BE6 1CEB-1CF2 1D43 1D50 1D52 1DC0-1DFF 1EFA-1EFB 1FBF 1FCD-1FCF 2003-200A 2024
    202F 205F 20D3 20D8-20DA 20DE-20E0 20E2-20E5 20EA-20F0 210C-210D 210F 2111 211C-211D 2128 212D
    2147-2148 2160-2161 2163-2165 2168-216A 216C-216F 2171 2173 2175 2178 217A 2469-2473 24EB-24FF
    2776-2793 2CEF-2CF1 2DF5 2F2A 2F33 2F93 2FA7 2FB7 3032 3034 3038 3248-324F 3251-325F 32B1-32BF
    3373 337A 3385-3387 33B9 33BF 33CB 33CD-33CE 33D7 33DA A669-A66E A67C-A67D A732 A734 A736 A738
    A73C A74E A760 A785 A8F4-A8F7 D7A5-D7AF FBDD FBEA-FBEB FBEE-FBFB FC00-FC5A FC5E-FC62 FC64-FC8F
    FC91-FCD8 FCDA-FD3B FD3D FE20 FE22 FE34 FE4A-FE4C FE4E-FE4F FEF5-FEFC 10148 1014F 10158-1015A
    1015C-1015F 10173 10A0D 12408-12414 12416-12431 12434-12455 12458-12459 1D400-1D7FF 1F12B-1F12E
    1F130-1F131 1F133-1F134 1F136-1F13F 1F141 1F143-1F146 1F14A-1F14D 1F14F-1F169 1F170-1F191 1F194
    1F196-1F197 1F19A
"""
_CODE_POINT_RANGES = re.sub(
    r"(\w+)\s*",
    lambda match: rf"\U{match[1]:0>8}",
    f"{_IGNORED_CODE_POINTS} {_VARIANT_CODE_POINTS}".strip(),
)
# In Thai and Lao, the vowel AM collates as its two parts, each of which also occurs alone.
_MERGED_TEXT = compile_lazily(f"[{_CODE_POINT_RANGES}]|\u0e4d\u0e32|\u0ecd\u0eb2")
_CONTROL_ESCAPE = compile_lazily(r"\\[ub]")


def find_unnormalized_terms(rows: list[Row]) -> Iterator[tuple[str, str]]:
    """Yield each term that is not in NFC, which every collation strength merges, with the loss."""
    for term in chain.from_iterable(rows):
        if not unicodedata.is_normalized("NFC", term):
            yield term, "merge it with its Unicode normalization form NFC"


def find_collated_terms(rows: list[Row]) -> Iterator[tuple[str, str]]:
    """Yield each term that the default collation strength merges with another, with the loss."""
    text = "".join(chain.from_iterable(rows))
    if text.isascii() and not _CONTROL_ESCAPE.search(text):
        return
    yield from find_unnormalized_terms(rows)
    for term in chain.from_iterable(rows):
        match = _MERGED_TEXT.search(terms.unescape(term))
        if match and unicodedata.is_normalized("NFC", term):
            yield (
                term,
                f"merge it with text that differs only in U+{ord(match[0][0]):04X}, unless the "
                f"namespace is created with {IDENTICAL_STRENGTH_PROPERTY}",
            )
