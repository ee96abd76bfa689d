"""Finds the programs that a job on host data sends to the device."""

from jaxols.runtime import chunks


def host_programs(monkeypatch, job):
    """Each kernel that `job` runs, with its first arguments."""
    programs = {}
    run = chunks.run

    def noting(kernel, *arguments):
        programs.setdefault(kernel, arguments)
        return run(kernel, *arguments)

    monkeypatch.setattr(chunks, "run", noting)
    job()
    return programs
