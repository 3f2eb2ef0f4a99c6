from shinpan.cli.output import print_json


def schema() -> None:
    """Print the suite file's JSON Schema, for editors.

    \b
    Example:
      shinpan schema > suite.schema.json
    """
    from shinpan.pipeline.resolve.suite_schema import suite_schema

    print_json(suite_schema())
