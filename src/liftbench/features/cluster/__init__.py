"""Trials on a Dask cluster. The plan, retries, stopping rules, ledger and store stay here.

On this machine `joining` sets a `fleet` up, `seats` places each trial and `remote` follows it.
Each worker runs a `station`, which a `link` reaches through the `bridge` in Dask's processes.
"""
