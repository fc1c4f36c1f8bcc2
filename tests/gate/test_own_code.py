"""Each side runs its own code however the environment reaches the checkout, or the gate refuses.

The change answers wrongly, so a base that ran the change's code would be called broken, and the gate would not exit 1.
"""

import json
import os
import subprocess
import sys
import venv

import pytest

PYPROJECT = """
    [build-system]
    requires = ["hatchling"]
    build-backend = "hatchling.build"
    [project]
    name = "shop"
    version = "1"
    [tool.hatch.build]
    packages = ["src/shop"]
"""


@pytest.fixture
def layout(project, tmp_path):
    """A `src` layout, and the interpreter of a virtual environment outside it."""
    project.write("pyproject.toml", PYPROJECT)
    project.write(".gitignore", "__pycache__\ndist\n")
    project.write("src/shop/__init__.py", "STATUS = 200")
    project.server("return reply(STATUS)", "from shop import STATUS")
    venv.create(tmp_path / "venv", symlinks=True)
    project.experiment(command=[tmp_path / "venv/bin/python", "server.py"])
    return next(tmp_path.glob("venv/lib/*/site-packages"))


def install(project, packages, *options):
    offline = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", f"--prefix={packages.parents[2]}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, *options, project.root], check=True)


def gate_a_wrong_change(project, **options):
    project.commit()
    project.write("src/shop/__init__.py", "STATUS = 500  # wrong")
    return project.gate(**options)


@pytest.mark.parametrize("way", ["editable", "import hook", "link", "PYTHONPATH", "env", "sys.path", "command"])
def test_each_side_runs_its_own_python(project, layout, way):
    env, source, python = dict(os.environ), project.root / "src", layout.parents[2] / "bin/python"
    if way == "editable":
        install(project, layout, "--editable")
    elif way == "import hook":
        project.write("pyproject.toml", f"{PYPROJECT}    dev-mode-exact = true\n")
        install(project, layout, "--editable")
        (layout / "editables").symlink_to(os.path.dirname(__import__("editables").__file__))  # noqa: PTH120
    elif way == "link":
        (layout / "shop").symlink_to(source / "shop")
    elif way == "PYTHONPATH":
        env["PYTHONPATH"] = str(source)
    elif way == "env":
        project.experiment(command=[python, "server.py"], service=f"env = {{ PYTHONPATH = {json.dumps(str(source))} }}")
    elif way == "sys.path":
        project.server("return reply(STATUS)", f"sys.path.append({str(source)!r}); from shop import STATUS")
    else:
        project.server("return reply(STATUS)", "exec(open(sys.argv[1]).read())")
        project.experiment(command=[python, project.root / "server.py", source / "shop/__init__.py"])
    code, findings, said = gate_a_wrong_change(project, env=env)
    assert (code, findings["replies"]["note"].startswith("head: ")) == (1, True), said


def test_a_copy_that_pip_installed_is_refused(project, layout):
    install(project, layout)
    code, _, said = gate_a_wrong_change(project)
    assert (code, "a copy of one revision" in said, "service.build" in said) == (2, True, True), said


def test_a_linked_package_of_another_language_is_refused(project, tmp_path):
    project.write("src/shop/__init__.py", "STATUS = 200")
    (tmp_path / "linked").symlink_to(project.root / "src")
    read = f"exec(subprocess.check_output(['cat', {str(tmp_path / 'linked/shop/__init__.py')!r}]))"
    project.server("return reply(STATUS)", read)
    code, _, said = gate_a_wrong_change(project)
    assert (code, "__init__.py was opened in your checkout" in said) == (2, True), said


def test_what_an_earlier_build_left_in_the_checkout_is_refused(project, layout):
    built = project.write("dist/built.py", "STATUS = 200")
    project.server("return reply(STATUS)", f"exec(open({str(built)!r}).read())")
    code, _, said = gate_a_wrong_change(project)
    assert (code, "built.py was opened in your checkout" in said) == (2, True), said


@pytest.mark.parametrize("reads_its_folder", [False, True])
def test_builds_that_write_to_one_shared_place_are_refused(project, tmp_path, reads_its_folder):
    project.server(setup='open("server.py")' * reads_its_folder)
    shared = tmp_path / "shared.py"
    project.experiment(command=[sys.executable, shared], service=f'build = ["cp", "server.py", "{shared}"]')
    code, _, said = gate_a_wrong_change(project)
    assert (code, "Both sides run" in said) == (2, True), said


def test_a_service_that_opens_nothing_of_the_repository_is_refused(project, tmp_path):
    (tmp_path / "installed.py").write_text((project.root / "server.py").read_text())
    project.experiment(command=[sys.executable, tmp_path / "installed.py"])
    code, _, said = gate_a_wrong_change(project)
    assert (code, "opened no file of this repository" in said) == (2, True), said


def test_a_package_that_each_build_installs_into_one_shared_environment_is_refused(project, layout):
    build = f'build = ["cp", "src/shop/__init__.py", "{layout}/shop.py"]'
    project.experiment(command=[layout.parents[2] / "bin/python", "server.py"], service=build)
    code, _, said = gate_a_wrong_change(project)
    assert (code, "Both sides import" in said) == (2, True), said


def test_a_shared_output_that_looks_up_to_date_is_refused(project, tmp_path):
    project.server(setup='open("server.py")')
    shared = tmp_path / "shared.py"
    project.experiment(command=[sys.executable, shared], service=f'build = ["cp", "-u", "server.py", "{shared}"]')
    project.commit()
    project.server("burn(0.01)", 'open("server.py")')
    code, _, said = project.gate()
    assert (code, "Both sides run" in said) == (2, True), said


def test_a_copy_of_the_change_among_the_checkouts_packages_is_refused(project, layout):
    project.write(".gitignore", "node_modules")
    copy = project.write("node_modules/shop/__init__.py", "STATUS = 200")
    project.server("return reply(STATUS)", f"exec(open({str(copy)!r}).read())")
    code, _, said = gate_a_wrong_change(project)
    assert (code, "was opened in your checkout" in said) == (2, True), said


def test_other_peoples_packages_in_the_checkout_and_a_build_that_links_to_its_output_are_no_obstacle(project, tmp_path):
    project.write(".gitignore", ".deps\nresult")
    project.write(".deps/lib-1.dist-info/RECORD", "")
    project.write(".deps/lib.py", "")
    project.server(setup="import lib")
    linked = f'out=$(mktemp -d -p {tmp_path}); cp server.py "$out"; ln -s "$out" result'
    service = f"build = {json.dumps(['sh', '-c', linked])}\nenv = {{ PYTHONPATH = '{project.root}/.deps' }}"
    project.experiment(command=[sys.executable, "result/server.py"], service=service)
    project.commit()
    project.server("return reply(500)", "import lib")
    assert project.gate()[0] == 1
