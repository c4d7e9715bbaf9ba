from concurrent.futures import ThreadPoolExecutor

import pytest

from poolkeeper.sandbox import programs
from poolkeeper.sandbox.errors import SandboxError
from poolkeeper.sandbox.programs import OWN_PROGRAMS, PROGRAMS, find_programs, find_rabbitmq

pytestmark = pytest.mark.extended

SUCCEEDS = f'mkdir "$1" "$1/bin" && cd "$1/bin" && touch kubelet {" ".join(PROGRAMS)} && chmod +x *'


@pytest.fixture
def installer(tmp_path, monkeypatch):
    """Replaces the download with a shell script, whose argument is the prefix."""
    monkeypatch.delenv(OWN_PROGRAMS, raising=False)
    monkeypatch.setattr(programs.platformdirs, "user_cache_path", lambda _: tmp_path)

    def use(script):
        shell = ["sh", "-c", script]
        monkeypatch.setattr(programs, "python_module", lambda *words: [*shell, *words])

    return use


def test_concurrent_first_uses_install_once(installer, tmp_path):
    installer(f"echo run >> '{tmp_path}/runs'; {SUCCEEDS}")
    with ThreadPoolExecutor() as threads:
        [folder] = set(threads.map(lambda _: find_programs(), range(4)))
    assert (tmp_path / "runs").read_text() == "run\n"
    assert {file.name for file in folder.iterdir()} == set(PROGRAMS)


def test_an_interrupted_installation_is_reported_and_then_done_again(installer):
    installer(f"{SUCCEEDS}; echo half > etcd; echo disk full; exit 1")
    with pytest.raises(SandboxError, match=f"disk full.*{OWN_PROGRAMS}"):
        find_programs()
    installer(SUCCEEDS)
    assert (find_programs() / "etcd").read_text() == ""


def test_a_folder_of_the_users_own_must_hold_every_program(tmp_path, monkeypatch):
    (tmp_path / "etcd").touch(mode=0o700)
    monkeypatch.setenv(OWN_PROGRAMS, str(tmp_path))
    with pytest.raises(SandboxError, match="lacks kube-apiserver, "):
        find_programs()


def test_rabbitmq_is_installed_separately_and_keeps_its_erlang(installer, tmp_path):
    installer(f'echo "$@" > "{tmp_path}/packages"; {SUCCEEDS}')
    others = find_programs()
    assert "rabbitmq-server" not in (tmp_path / "packages").read_text()
    installer('mkdir -p "$1/bin" && cd "$1/bin" && touch rabbitmq-server erl && chmod +x *')
    assert {file.name for file in find_rabbitmq().iterdir()} == {"rabbitmq-server", "erl"}
    assert {file.name for file in others.iterdir()} == set(PROGRAMS)


def test_rabbitmq_comes_from_the_users_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv(OWN_PROGRAMS, str(tmp_path))
    with pytest.raises(SandboxError, match=f"{OWN_PROGRAMS} names .* lacks rabbitmq-server"):
        find_rabbitmq()
    (tmp_path / "rabbitmq-server").touch(mode=0o700)
    assert find_rabbitmq() == tmp_path.resolve()
