"""Settings for downloads from the Hugging Face Hub."""

from huggingface_hub import constants

MAX_TIMEOUT_SECONDS = 24 * 3600


def clamp_hub_timeouts() -> None:
    """Limit the Hub's timeouts: its client raises OverflowError on one above 2**31 ms."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
