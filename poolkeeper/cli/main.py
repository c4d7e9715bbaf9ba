"""The entry point."""

import typer

from poolkeeper.cli.commands import cleanup, demo, doctor, manifests, rollout, run, sandbox, status

app = typer.Typer(
    help="A Kubernetes operator for pools of workers, driven by Temporal.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(context_settings={"auto_envvar_prefix": "POOLKEEPER"})(run.run)
app.command()(status.status)
app.command()(manifests.plan)
app.command()(cleanup.drain)
app.command()(cleanup.abandon)
app.command()(rollout.promote)
app.command()(rollout.abort)
app.command()(rollout.retry)
app.command("import")(manifests.import_)
app.command()(doctor.doctor)
app.command()(cleanup.remove_finalizers)
app.command()(manifests.crds)
app.command()(demo.demo)
app.add_typer(sandbox.app, name="sandbox")
