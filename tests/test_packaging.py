"""The package installs from a wheel and from a git URL, and runs outside the repository."""

import os
import re
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parent.parent
PACKAGES = {"gputree", "gputree_kernels"}

FIT_WITHOUT_GPU_PACKAGES = """
import sys
sys.modules.update(dict.fromkeys(["cupy", "cuda", "numba_cuda", "pandas", "polars", "pyarrow"]))
from gputree import DecisionTreeClassifier
print(DecisionTreeClassifier().fit([[0.0], [1.0]], ["no", "yes"]).predict([[0.9]])[0])
"""
WRITE_ENTRY_AND_FAIL = """
from gputree_kernels import cache
cache.write_entry("kernel", b"code")
open("has_run", "w").close()
raise RuntimeError("A sample fit failed.")
"""
PRINT_LOCATIONS = """
import gputree, gputree_kernels
print(gputree.__file__, gputree_kernels.__file__, sep="\\n")
"""


def run_command(*command, environment=None, **options):
    environment = os.environ | {"GPUTREE_SKIP_PRECOMPILE": "1"} | (environment or {})
    process = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()


def install_package(requirement, target):
    """The test environment supplies the dependencies, so nothing is downloaded."""
    offline_flags = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    run_command(
        sys.executable, "-m", "pip", "install", *offline_flags, "--target", target, requirement
    )
    return target


def run_installed(target, *arguments, **environment):
    """`-S` skips the .pth files through which an editable install finds the checkout."""
    environment["PYTHONPATH"] = os.pathsep.join([str(target), *site.getsitepackages()])
    return run_command(sys.executable, "-S", *arguments, cwd=target.parent, environment=environment)


def build_wheel(project, output_directory, *flags, **environment):
    command = sys.executable, "-m", "build", "--no-isolation", "--outdir", output_directory
    run_command(*command, *flags, project, environment=environment)
    return next(output_directory.glob("*.whl"))


def assert_imports_from(target):
    locations = run_installed(target, "-c", PRINT_LOCATIONS).splitlines()
    assert {Path(location).parent for location in locations} == {target / name for name in PACKAGES}


def read_sources(target):
    return {path.relative_to(target): path.read_bytes() for path in target.rglob("*.py")}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("project") / "gputree"
    shutil.copytree(
        REPOSITORY_ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "*venv*")
    )
    shutil.copy(REPOSITORY_ROOT / ".gitignore", copy)
    return copy


@pytest.fixture(scope="module")
def wheel(project, tmp_path_factory):
    """Built from the source distribution, which verifies that the sdist is complete too."""
    return build_wheel(project, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def installed_wheel(wheel, tmp_path_factory):
    return install_package(wheel, tmp_path_factory.mktemp("from_wheel") / "site")


def test_wheel_contains_two_typed_packages_and_the_license(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    top_level = {name.split("/")[0] for name in names}
    assert {name for name in top_level if not name.endswith(".dist-info")} == PACKAGES
    assert {f"{package}/py.typed" for package in PACKAGES} <= set(names)
    assert any(name.endswith("/LICENSE") for name in names)
    assert wheel.name.endswith("-py3-none-any.whl")


def test_the_wheel_runs_with_only_its_required_dependencies(installed_wheel):
    assert_imports_from(installed_wheel)
    assert run_installed(installed_wheel, "-c", FIT_WITHOUT_GPU_PACKAGES) == "yes"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_installs_the_same_code_as_the_wheel(project, installed_wheel, tmp_path):
    settings = ("user.name=Test", "user.email=test@example.com", "commit.gpgsign=false")
    git = ("git", "-C", project, *(part for setting in settings for part in ("-c", setting)))
    run_command(*git, "init")
    run_command(*git, "add", ".")
    run_command(*git, "commit", "--message", "Snapshot")

    target = install_package(f"git+{project.as_uri()}", tmp_path / "site")
    assert_imports_from(target)
    assert read_sources(target) == read_sources(installed_wheel)


def test_failed_precompilation_gives_a_wheel_without_kernels(project, tmp_path):
    broken = shutil.copytree(project, tmp_path / "project")
    (broken / "gputree" / "precompile" / "__main__.py").write_text(WRITE_ENTRY_AND_FAIL)
    wheel = build_wheel(broken, tmp_path / "dist", "--wheel", GPUTREE_SKIP_PRECOMPILE="")
    assert (broken / "has_run").exists()
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if "precompiled/" in name]


@pytest.mark.slow
def test_documented_examples_compile_nothing_after_installing_the_wheel(project, tmp_path):
    wheel = build_wheel(project, tmp_path / "dist", GPUTREE_SKIP_PRECOMPILE="")
    assert "-cp{}{}-".format(*sys.version_info) in wheel.name
    target, cache_directory = install_package(wheel, tmp_path / "site"), tmp_path / "cache"
    assert_imports_from(target)
    # The sample fits do not include Dask, whose kernels compile on first use.
    selection = "test_examples_run and not dask.md"
    output = run_installed(
        target,
        *("-m", "pytest", project / "tests" / "test_manual.py", "-k", selection),
        *("-o", "pythonpath=tests/support", "-p", "refit_plugin"),
        NUMBA_CACHE_DIR=str(cache_directory),
    )
    assert int(re.search(r"(\d+) refits", output)[1]) > 40
    assert not sorted(path.name for path in cache_directory.glob("gputree/*"))
