"""Set-up on machines that differ from the usual one."""

import importlib.util
import site
import tomllib

from driving import ROOT
from scalelab.stack import debian, tools


def test_a_link_into_a_package_that_the_system_has_is_pointed_there(tmp_path):
    (tmp_path / "usr/bin").mkdir(parents=True)
    (tmp_path / "usr/bin/own").write_text("own")
    for name, target in {"server": "env", "absolute": "/usr/bin/own", "lost": "no-such-program"}.items():
        (tmp_path / "usr/bin" / name).symlink_to(target)
    debian._link_to_system(tmp_path)
    assert str((tmp_path / "usr/bin/server").readlink()) == "/usr/bin/env"
    assert (tmp_path / "usr/bin/absolute").read_text() == "own"


def test_a_link_that_leads_nowhere_is_not_a_tool(tmp_path, monkeypatch):
    (tmp_path / "usr/bin").mkdir(parents=True)
    (tmp_path / "usr/bin/odd-server").symlink_to("gone")
    monkeypatch.setitem(tools.PACKAGES, "odd-server", tools.Package("odd", "odd"))
    monkeypatch.setattr(debian, "root_of", lambda package: tmp_path)
    assert tools.find("odd-server") is None


def test_homebrews_postgres_is_found_off_path(tmp_path, monkeypatch):
    program = tmp_path / "opt/postgresql@17/bin/postgres"
    program.parent.mkdir(parents=True)
    program.touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "BREW_PREFIXES", [tmp_path])
    assert tools.find("postgres").path == program


def test_the_line_that_loads_libraries_under_nix_runs_as_a_pth_file(tmp_path, capsys):
    spec = importlib.util.spec_from_file_location("bootstrap", ROOT / "scripts/bootstrap.py")
    spec.loader.exec_module(bootstrap := importlib.util.module_from_spec(spec))
    for library, fails in (("libm.so.6", False), ("no-such.so", True)):
        (tmp_path / "loader.pth").write_text(bootstrap.loader_of(f"libc.so.6:{library}"))
        site.addpackage(str(tmp_path), "loader.pth", set())
        assert bool(capsys.readouterr().err) == fails


def test_nix_needs_neither_flakes_turned_on_nor_the_ruff_wheel():
    assert debian.NIX_DEVELOP in (ROOT / "README.md").read_text()
    assert "RUFF = " in (ROOT / "nix/shell.nix").read_text()
    assert "RUFF ?= " in (ROOT / "Makefile").read_text()


def test_prometheus_client_is_new_enough():
    assert (
        "prometheus-client>=0.23.1" in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
