"""Runs trials on a Dask cluster. The plan, retries, stopping rules, ledger and store stay here.

On this machine `joining` sets up a `fleet` of workers, `placement` picks one for each trial, and
`remote` follows the trial. Each worker runs a `worker_process`, which a `link` reaches through the
`bridge` in Dask's own processes.
"""
