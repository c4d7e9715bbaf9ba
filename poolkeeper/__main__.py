from poolkeeper.cli.main import app

app(prog_name="poolkeeper")
