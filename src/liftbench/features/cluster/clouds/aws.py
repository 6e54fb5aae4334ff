"""EC2 instances."""

from collections.abc import Sequence
from typing import Any

from aiobotocore.session import get_session
from dask_cloudprovider.aws.ec2 import EC2Instance
from dask_cloudprovider.aws.helper import dict_to_aws, get_default_vpc, get_latest_ami_id

from liftbench.features.cluster.clouds.cloud import Machines, Resource

_UBUNTU = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*"
_CANONICAL = "099720109477"
_NOT_GONE = ["pending", "running", "stopping", "stopped", "shutting-down"]
_INSTANCE, _GROUP = "EC2 instance", "EC2 security group"


class Aws(Machines):
    @property
    def _size(self) -> str:
        size = self.size("instance_type", "{}", (2, 4, 8, 16, 32, 48, 64, 96, 128))
        if not size.isdigit():
            return size
        return "m6i." + {"2": "large", "4": "xlarge"}.get(size, f"{int(size) // 4}xlarge")

    def plan(self) -> list[str]:
        group = [] if self.options["security_group_ids"] else [self.describe_opening()]
        machines = self.describe_machines(self._size, self.options["region"])
        return [machines, *(f"a security group, {opening}" for opening in group)]

    def _ec2(self) -> Any:
        return self.boto_session.create_client("ec2", region_name=self.options["region"])

    async def sign_in(self) -> dict[str, Any]:
        self.boto_session = get_session()
        await self.find()
        return {"region": self.options["region"]}

    async def create_network(self) -> None:
        options = self.options
        async with self._ec2() as ec2:
            if options["subnet_id"]:
                found = await ec2.describe_subnets(SubnetIds=[options["subnet_id"]])
                options["vpc_id"] = found["Subnets"][0]["VpcId"]
            options["vpc_id"] = options["vpc_id"] or await get_default_vpc(ec2)
            options["ami"] = options["ami"] or await get_latest_ami_id(ec2, _UBUNTU, _CANONICAL)
            if not options["security_group_ids"]:
                options["security_group_ids"] = [await self._create_group(ec2)]

    async def _create_group(self, ec2: Any) -> str:
        tags = dict_to_aws({**self.options["tags"], **self.get_tags()}, upper=True)
        made = await ec2.create_security_group(
            GroupName=self.name,
            Description="The workers of one liftbench run",
            VpcId=self.options["vpc_id"],
            TagSpecifications=[{"ResourceType": "security-group", "Tags": tags}],
        )
        group, outside = str(made["GroupId"]), [{"CidrIp": self.options["allowed_cidr"]}]
        rules = [{"FromPort": p, "ToPort": p, "IpRanges": outside} for p in self.open_ports]
        rules.append({"FromPort": 0, "ToPort": 65535, "UserIdGroupPairs": [{"GroupId": group}]})
        await ec2.get_waiter("security_group_exists").wait(GroupIds=[group])
        await ec2.authorize_security_group_ingress(
            GroupId=group, IpPermissions=[{"IpProtocol": "tcp", **rule} for rule in rules]
        )
        return group

    async def create_machine(self, name: str) -> tuple[str, str]:
        options = self.options
        tags = {**options["tags"], **self.get_tags()}
        machine = EC2Instance(
            self,
            {},
            region=options["region"],
            ami=options["ami"],
            instance_type=self._size,
            vpc=options["vpc_id"],
            subnet_id=options["subnet_id"],
            security_groups=options["security_group_ids"],
            filesystem_size=options["disk_gb"],
            iam_instance_profile={"Name": options["iam_role"]} if options["iam_role"] else None,
            instance_tags=tags,
            volume_tags=tags,
            use_private_ip=False,
            enable_detailed_monitoring=False,
        )
        machine.name = name
        public, _ = await machine.create_vm()
        return machine.instance["PrivateIpAddress"], public

    async def find(self) -> list[Resource]:
        ours = {"Name": "tag:liftbench", "Values": [self.name]}
        there = {"Name": "instance-state-name", "Values": _NOT_GONE}
        async with self._ec2() as ec2:
            pages = ec2.get_paginator("describe_instances").paginate(Filters=[ours, there])
            found = [
                Resource(_INSTANCE, instance["InstanceId"])
                async for page in pages
                for reservation in page["Reservations"]
                for instance in reservation["Instances"]
            ]
            groups = (await ec2.describe_security_groups(Filters=[ours]))["SecurityGroups"]
        return [*found, *(Resource(_GROUP, group["GroupId"]) for group in groups)]

    async def delete(self, resources: Sequence[Resource]) -> None:
        async with self._ec2() as ec2:
            if instances := [each.name for each in resources if each.kind == _INSTANCE]:
                await ec2.terminate_instances(InstanceIds=instances)
                await ec2.get_waiter("instance_terminated").wait(InstanceIds=instances)
            for group in (each.name for each in resources if each.kind == _GROUP):
                await ec2.delete_security_group(GroupId=group)
