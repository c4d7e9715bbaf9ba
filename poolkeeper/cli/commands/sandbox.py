"""`poolkeeper sandbox`: Kubernetes, Temporal and Valkey on this machine."""

import shlex
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from poolkeeper.cli.errors import failing_on
from poolkeeper.sandbox.errors import SandboxError

app = typer.Typer(
    help="Run Kubernetes, Temporal and Valkey on this machine, without root or Docker.",
    no_args_is_help=True,
)

DEFAULT_DIRECTORY = platformdirs.user_state_path("poolkeeper") / "sandbox"

Directory = Annotated[
    Path,
    typer.Option(
        "--dir",
        envvar="POOLKEEPER_SANDBOX_DIR",
        resolve_path=True,
        help="The folder for the sandbox's data, credentials and logs.",
    ),
]


@app.command()
def up(
    clusters: Annotated[int, typer.Option(min=1, help="How many Kubernetes clusters.")] = 1,
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Start the sandbox in the background, with Poolkeeper's CRDs installed."""
    from poolkeeper.sandbox import background

    with failing_on(SandboxError):
        access, started = background.up(directory, clusters)
        if len(access.kubeconfigs) < clusters:
            fix = f"run `{_command('down', directory)}` first"
            raise SandboxError(f"the sandbox is already up with fewer clusters: {fix}")
    typer.echo("The sandbox is up." if started else "The sandbox is already up.")
    rows = {
        "Clusters": ", ".join(access.kubeconfigs),
        "Temporal UI": access.temporal_ui,
        "Valkey": access.valkey_url,
        "Logs": directory,
        "Use it": f'eval "$({_command("env", directory)})"',
        "Stop it": _command("down", directory),
    }
    for label, value in rows.items():
        typer.echo(f"  {label:<13}{value}")


@app.command()
def env(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Print the exports that point kubectl, temporal and Poolkeeper at the sandbox."""
    from poolkeeper.sandbox import background

    with failing_on(SandboxError):
        access = background.access(directory)
    typer.echo(access.exports())
    if len(access.kubeconfigs) > 1:
        for cluster, kubeconfig in access.kubeconfigs.items():
            typer.echo(f"# kubeconfig of {cluster}: {shlex.quote(kubeconfig)}")


@app.command()
def down(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Stop the sandbox and delete its data."""
    from poolkeeper.sandbox import background

    with failing_on(SandboxError):
        was_up = background.down(directory)
    typer.echo("The sandbox is down." if was_up else f"No sandbox is up in {directory}.")


def _command(name: str, directory: Path) -> str:
    option = [] if directory == DEFAULT_DIRECTORY.resolve() else ["--dir", str(directory)]
    return shlex.join(["poolkeeper", "sandbox", name, *option])
