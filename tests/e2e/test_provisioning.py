"""The life of rented machines, on a stand-in for EC2. tests/clouds has the other clouds."""

import signal
import subprocess

import pytest
from support import warm
from support.clouds import Ec2
from support.project import wait_until

from liftbench.features.cluster.clouds.cloud import requirements

pytestmark = pytest.mark.sealed


def on_aws(project, agent="noop", **keys):
    project.preloads = warm.AWS
    infrastructure = {"mode": "aws", "aws": {"wait_seconds": 240, **keys}}
    project.experiment(agent=agent, infrastructure=infrastructure)


@pytest.mark.slow
def test_machines_are_created_tried_used_and_deleted(project):
    project.env["OPENAI_COMPATIBLE_API_KEY"] = key = "sk-model-key-0123456789"
    project.benchmark(4)
    with Ec2(project) as cloud:
        keys = {"allowed_cidr": "192.0.2.0/24", "tags": {"team": "a"}}
        on_aws(project, "builtin", cpu_cores=2, memory_gb=20, **keys)
        result = project.run()
        assert [trial["status"] for trial in result.trials()] == ["passed"] * 4
        first, *others = sorted(result.trials(), key=lambda trial: trial["ended"])
        assert all(each["ended"] - each["seconds"] >= first["ended"] - 0.001 for each in others)
        assert "1 machine of size m6i.2xlarge in us-east-1" in result.stderr
        assert not cloud.things and not list((project.state / "clusters").iterdir())

    group, machine = cloud.created.values()
    assert (machine["InstanceType"], machine["ImageId"]) == ("m6i.2xlarge", "ami-1")
    assert "team" in machine.values()
    assert group["IpPermissions.1.ToPort"] == "8786"
    assert [value for name, value in group.items() if "CidrIp" in name] == ["192.0.2.0/24"]
    (boot,) = cloud.boots.values()
    assert key not in str(boot)
    subprocess.run(["sh", "-n", cloud.root / "i-1" / "install.sh"], check=True)
    names = {pin.partition("==")[0] for pin in requirements()}
    assert {"distributed", "mcp"} <= names and not any("liftbench" in name for name in names)


def test_nothing_is_left_behind_unless_that_was_asked_for(project):
    with Ec2(project) as cloud:
        cloud.boot = lambda name, user_data: None
        on_aws(project, machines=3, preserve_on_error=True)
        plan = project.run("--dry-run").stdout
        assert "3 machines of size m6i.2xlarge" in plan and not cloud.created

        # The second machine is refused.
        cloud.refuses = lambda action: action == "RunInstances" and len(cloud.things) == 2
        said = project.run(code=3).stderr
        assert "over the quota" in said and "until you run: liftbench cleanup" in said
        kept = set(cloud.things)
        assert len(kept) == 2

        # cleanup leaves a live run's machines alone, and Ctrl-C deletes them.
        cloud.refuses = lambda action: False
        client = project.start("run")
        wait_until(lambda: len(cloud.things) == 6 or client.poll() is not None, 180)
        removed = project.cli("cleanup", "-f").stdout
        assert "EC2 instance i-1 of liftbench-" in removed and "Removed 2." in removed
        assert len(cloud.things) == 4 and kept.isdisjoint(cloud.things)
        client.send_signal(signal.SIGINT)
        project.finish(client, 130)
        assert not cloud.things

        # By default, a failed run deletes the machine that it had already created.
        cloud.refuses = lambda action: action == "RunInstances" and len(cloud.things) == 2
        on_aws(project, machines=3)
        assert "over the quota" in project.run(code=3).stderr
        assert not cloud.things and not list((project.state / "clusters").iterdir())
