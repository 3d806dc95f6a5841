"""The flags of glog, Caffe's logging library. Scripts pass them to Caffe's tools, so every command ignores them."""

import re
from collections.abc import Sequence

_SWITCH = re.compile(
    r"""(no)?(alsologtostderr | colorlogtostderr | colorlogtostdout | drop_log_memory | log_file_header | log_prefix
    | log_utc_time | log_year_in_prefix | logtostderr | logtostdout | stop_logging_if_full_disk | symbolize_stacktrace
    | timestamp_in_logfile_name)""",
    re.VERBOSE,
)
_TAKES_NUMBER = re.compile(
    r"logbuflevel|logbufsecs|logcleansecs|logemaillevel|logfile_mode|max_log_size|minloglevel|stderrthreshold|v"
)
_TAKES_TEXT = re.compile(r"alsologtoemail|log_backtrace_at|log_dir|log_link|logmailer|vmodule")
_NUMBER = re.compile(r"[-+]?\d+|INFO|WARNING|ERROR|FATAL")


def words_of_flag(words: Sequence[str]) -> int:
    """How many of the first words make up one of glog's flags: 0, 1, or 2 with a separate value."""
    if not (words and (flag := re.match(r"--?([\w-]+)(=|$)", words[0]))):
        return 0
    name, value = flag[1].replace("-", "_"), words[1] if words[1:] and not flag[2] else "-"
    if _TAKES_NUMBER.fullmatch(name):
        return 2 if _NUMBER.fullmatch(value) else 1
    if _TAKES_TEXT.fullmatch(name):
        return 1 if value.startswith("-") else 2
    return 1 if _SWITCH.fullmatch(name) else 0
