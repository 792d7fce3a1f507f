"""What the Zuul jobs refer to in this repository exists, and they leave no suite out."""

import configparser
import os
import re
from pathlib import Path

import yaml

REPOSITORY = Path(__file__).resolve().parents[2]
ITEMS = [
    item for path in REPOSITORY.glob("zuul.d/*.yaml") for item in yaml.safe_load(path.read_text())
]
JOBS = {item["job"]["name"]: item["job"] for item in ITEMS if "job" in item}
(PROJECT,) = [item["project"] for item in ITEMS if "project" in item]


def text(path):
    return (REPOSITORY / path).read_text()


def root(job):
    """The job from another repository that this one descends from."""
    parent = job.get("parent", "base")
    return root(JOBS[parent]) if parent in JOBS else parent


def variable(name, family):
    """Every value that the jobs of one family give to a variable."""
    found = [job.get("vars", {}).get(name) for job in JOBS.values() if root(job) == family]
    assert any(found)
    return list(filter(None, found))


def test_every_parent_exists():
    assert set(map(root, JOBS.values())) == {"base", "openstack-tox", "devstack-tempest"}


def test_the_pipelines_run_exactly_the_jobs_that_are_defined():
    run = {name for pipeline in PROJECT.values() for name in pipeline["jobs"]}
    assert run == {name for name, job in JOBS.items() if not job.get("abstract")}


def test_the_tox_environments_exist():
    tox = configparser.RawConfigParser()
    tox.read_string(text("tox.ini"))
    for name in ",".join(variable("tox_envlist", "openstack-tox")).split(","):
        assert f"testenv:{name}" in tox or name in tox["tox"]["envlist"].split(",")


def test_every_supported_python_tests_every_change():
    minors = re.findall(r"Python :: 3\.(\d+)", text("setup.cfg"))
    assert minors
    for pipeline in "check", "gate":
        run = {JOBS[name].get("vars", {}).get("tox_envlist") for name in PROJECT[pipeline]["jobs"]}
        assert {f"py3{minor}" for minor in minors} <= run


def test_every_long_test_is_in_a_periodic_job():
    jobs = [JOBS[name] for name in PROJECT["periodic-weekly"]["jobs"]]
    run = {job.get("vars", {}).get("sandbox_arguments") for job in jobs}
    suites = {
        path.relative_to(REPOSITORY).parts[1]
        for path in REPOSITORY.glob("tests/**/test_*.py")
        if re.search(r"mark\.long\b", path.read_text())
    }
    assert suites
    assert {"--releases", *(f"--long tests/{suite}" for suite in suites)} <= run


def test_no_job_asks_for_more_time_than_opendev_allows():
    assert max(job.get("timeout", 0) for job in JOBS.values()) <= 3 * 3600


def test_the_constraints_file_exists():
    for path in variable("tox_constraints_file", "openstack-tox"):
        assert (REPOSITORY / path.partition("{{ zuul.project.src_dir }}/")[2]).is_file()


def test_each_bindep_profile_selects_packages():
    selectors = " ".join(re.findall(r"(?m)^[^#\s]+ \[(.*)\]", text("bindep.txt"))).split()
    for profiles in variable("bindep_profile", "openstack-tox"):
        assert set(profiles.split()) - {"test"} <= set(selectors)


def test_the_playbooks_and_their_commands_exist():
    used = {job.get(phase) for job in JOBS.values() for phase in ("pre-run", "run", "post-run")}
    playbooks = {REPOSITORY / path for path in used if path}
    assert playbooks == set(REPOSITORY.glob("playbooks/*.yaml"))
    plays = [play for path in playbooks for play in yaml.safe_load(path.read_text())]
    commands = [task["command"] for play in plays for task in play["tasks"] if "command" in task]
    assert commands
    for command in commands:
        assert os.access(REPOSITORY / command.split()[0], os.X_OK)


def test_devstack_is_given_our_plugin_and_those_that_it_requires():
    settings = text("devstack/settings")
    (name,) = re.findall(r"(?m)^define_plugin (\S+)", settings)
    required = re.findall(rf"(?m)^plugin_requires {name} (\S+)", settings)
    assert required
    for plugins in variable("devstack_plugins", "devstack-tempest"):
        assert "zuul.project" in plugins[name]
        assert set(required) <= set(plugins)


def test_the_plugin_has_the_settings_that_the_jobs_give_it():
    known = re.findall(r"(?m)^(\w+)=", text("devstack/settings"))
    for localrc in variable("devstack_localrc", "devstack-tempest"):
        assert {name for name in localrc if name.startswith("OVN_LB_")} <= set(known)


def test_each_pattern_of_irrelevant_files_matches_a_file():
    folders = [each for each in REPOSITORY.iterdir() if not each.name.startswith(".")]
    paths = [str(path.relative_to(REPOSITORY)) for each in folders for path in each.rglob("*")]
    for job in JOBS.values():
        for pattern in job.get("irrelevant-files", []):
            assert any(re.match(pattern, path) for path in paths), pattern
