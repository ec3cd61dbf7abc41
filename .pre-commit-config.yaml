# Runs the checks of `make lint` with the tools in .venv: see CONTRIBUTING.md.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: &source ^(syncd/|pyproject\.toml$)
        pass_filenames: false
      - id: lint-imports
        name: import contracts
        entry: .venv/bin/lint-imports
        language: system
        files: *source
        pass_filenames: false
      - id: deptry
        name: deptry
        entry: .venv/bin/deptry .
        language: system
        files: *source
        pass_filenames: false
