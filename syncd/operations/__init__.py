"""Operations on pipelines and their data: convert, diff, query, history and status."""
