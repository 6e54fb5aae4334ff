"""Azure's virtual machines, in a network of their own."""

import asyncio
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from azure.identity import DefaultAzureCredential
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.network import NetworkManagementClient
from azure.mgmt.resource.resources import ResourceManagementClient
from dask_cloudprovider.azure.azurevm import AzureVM
from dask_cloudprovider.azure.utils import _get_default_subscription

from liftbench.core.errors import UsageError
from liftbench.features.cluster.clouds.cloud import Machines, Resource

_UBUNTU = {
    "publisher": "Canonical",
    "offer": "ubuntu-24_04-lts",
    "sku": "server",
    "version": "latest",
}


class Azure(Machines):
    @property
    def resource_group(self) -> str:
        return str(self.options["resource_group"])

    @property
    def _size(self) -> str:
        return self.size("vm_size", "Standard_D{}s_v3", (2, 4, 8, 16, 32, 48, 64))

    def plan(self) -> list[str]:
        zone = f", zone {self.options['zone']}" if self.options["zone"] else ""
        return [
            self.describe_machines(self._size, self.options["location"] + zone),
            f"a virtual network and a security group, {self.describe_opening()}",
            f"the resource group {self.resource_group}, if it is missing; that one stays",
        ]

    async def sign_in(self) -> dict[str, Any]:
        endpoint = self.options["endpoint"].rstrip("/")
        try:
            subscription = self.options["subscription_id"] or _get_default_subscription()
        except FileNotFoundError:
            raise UsageError("without the `az` command, give subscription_id") from None
        account = (DefaultAzureCredential(), subscription)
        where: Any = {"base_url": endpoint, "credential_scopes": [f"{endpoint}/.default"]}
        self.compute_client: Any = ComputeManagementClient(*account, **where)
        self.network_client: Any = NetworkManagementClient(*account, **where)
        self._groups: Any = ResourceManagementClient(*account, **where).resource_groups
        await self._has_group()
        return {
            "resource_group": self.resource_group,
            "subscription_id": subscription,
            "endpoint": endpoint,
        }

    async def _has_group(self) -> bool:
        return bool(await self.call_async(self._groups.check_existence, self.resource_group))

    async def create_network(self) -> None:
        location, network = {"location": self.options["location"]}, self.network_client
        if not await self._has_group():
            await self.call_async(self._groups.create_or_update, self.resource_group, location)
        rule = {
            "name": "liftbench",
            "priority": 100,
            "direction": "Inbound",
            "access": "Allow",
            "protocol": "Tcp",
            "source_address_prefix": self.options["allowed_cidr"],
            "source_port_range": "*",
            "destination_address_prefix": "*",
            "destination_port_ranges": [str(port) for port in self.open_ports],
        }
        space = {
            "address_space": {"address_prefixes": ["10.86.0.0/16"]},
            "subnets": [{"name": "workers", "address_prefix": "10.86.0.0/20"}],
        }

        def create(kind: Any, parts: dict[str, Any]) -> None:
            whole = {**location, "tags": self.get_tags(), **parts}
            kind.begin_create_or_update(self.resource_group, self.name, whole).result()

        await self.call_async(create, network.network_security_groups, {"security_rules": [rule]})
        await self.call_async(create, network.virtual_networks, space)

    async def create_machine(self, name: str) -> tuple[str, str]:
        zone = self.options["zone"]
        machine = AzureVM(
            self,
            {},
            location=self.options["location"],
            vnet=self.name,
            security_group=self.name,
            public_ingress=True,
            vm_size=self._size,
            vm_image=dict(_UBUNTU),
            disk_size=self.options["disk_gb"],
            extra_vm_options={"zones": [zone]} if zone else None,
        )
        machine.name = machine.nic_name = name
        private, public = await machine.create_vm()
        return private, public

    def _kinds(self) -> dict[str, Any]:
        compute, network = self.compute_client, self.network_client
        return {
            "Azure machine": compute.virtual_machines,
            "Azure disk": compute.disks,
            "Azure network interface": network.network_interfaces,
            "Azure public address": network.public_ip_addresses,
            "Azure virtual network": network.virtual_networks,
            "Azure security group": network.network_security_groups,
        }

    async def find(self) -> list[Resource]:
        """Resources are found by name, as a disk does not get its machine's tags."""

        def look() -> list[Resource]:
            found = []
            for kind, api in self._kinds().items():
                listing = getattr(api, "list_by_resource_group", None) or api.list
                found += [Resource(kind, each.name) for each in listing(self.resource_group)]
            return [each for each in found if f"{each.name}-".startswith(f"{self.name}-")]

        return await asyncio.to_thread(look) if await self._has_group() else []

    async def delete(self, resources: Sequence[Resource]) -> None:
        for kind, some in groupby(resources, lambda each: each.kind):
            begin = self._kinds()[kind].begin_delete
            for poller in [await self.call_async(begin, self.resource_group, x.name) for x in some]:
                await self.call_async(poller.result)
