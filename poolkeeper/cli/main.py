"""The entry point."""

import typer

from poolkeeper.cli.commands import (
    abandon,
    crds,
    demo,
    doctor,
    drain,
    import_,
    plan,
    remove_finalizers,
    rollout,
    run,
    sandbox,
    status,
)

app = typer.Typer(
    help="A Kubernetes operator for pools of workers, driven by Temporal.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(status.status)
app.command()(plan.plan)
app.command()(drain.drain)
app.command()(abandon.abandon)
app.command()(rollout.promote)
app.command()(rollout.abort)
app.command()(rollout.retry)
app.command("import")(import_.import_)
app.command()(doctor.doctor)
app.command()(remove_finalizers.remove_finalizers)
app.command()(crds.crds)
app.command()(demo.demo)
app.add_typer(sandbox.app, name="sandbox")
