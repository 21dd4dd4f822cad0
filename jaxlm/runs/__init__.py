"""From a config or a folder to a system: `training.train`, `loading.load` and
`importing.import_run`.
"""
