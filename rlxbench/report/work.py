"""The words in which every report says whether a cell's ops changed."""


def describe_work(work_changed: bool | None) -> str:
    """Return a phrase for what two digests tell, which is empty if they tell nothing."""
    if work_changed is None:
        return ""
    return "the work changed" if work_changed else "the same ops ran"
