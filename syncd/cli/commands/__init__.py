"""One module for each command. `syncd.cli.app.COMMANDS` lists them."""
