"""The names, arguments and hints of real servers' tools. The descriptions are ours."""

from mcpshield.testing import ScriptedServer
from tests.policy.support import define

# @playwright/mcp 0.0.88
BROWSER = """
browser_close rDO
browser_resize rDO width height
browser_console_messages RdO level all filename
browser_handle_dialog rDO accept promptText
browser_emulate_media rDO colorScheme reducedMotion forcedColors contrast media
browser_evaluate rDO element target function filename format
browser_file_upload rDO paths
browser_drop rDO element target paths data
browser_find RdO text regex maxResults filename
browser_fill_form rDO fields
browser_press_key rDO key
browser_type rDO element target text submit slowly
browser_navigate rDO url
browser_navigate_back rDO
browser_network_requests RdO static filter all filename
browser_network_request RdO index part filename
browser_run_code_unsafe rDO code filename
browser_take_screenshot RdO element target type filename fullPage scale omitBackground
browser_snapshot RdO target filename depth boxes
browser_click rDO element target doubleClick button modifiers
browser_drag rDO startElement startTarget endElement endTarget
browser_hover rDO element target
browser_select_option rDO element target values
browser_tabs rDO action index url isolatedContext
browser_wait_for RdO time text textGone
"""
# mcp-server-git 2026.10.19
GIT = """
git_status RdIo repo_path
git_diff_unstaged RdIo repo_path context_lines
git_diff_staged RdIo repo_path context_lines
git_diff RdIo repo_path target context_lines
git_commit rdio repo_path message
git_add rdIo repo_path files
git_reset rDIo repo_path
git_log RdIo repo_path max_count start_timestamp end_timestamp
git_create_branch rdio repo_path branch_name base_branch
git_checkout rdio repo_path branch_name
git_show RdIo repo_path revision
git_branch RdIo repo_path branch_type contains not_contains
"""
# Part of @modelcontextprotocol/server-github 2025.4.8, which gives no hints
GITHUB = """
get_issue - owner repo issue_number
list_issues - owner repo direction labels page per_page since sort state
search_code - q order page per_page
get_file_contents - owner repo path branch
create_branch - owner repo branch from_branch
push_files - owner repo branch files message
create_pull_request - owner repo title body head base draft maintainer_can_modify
get_pull_request_status - owner repo pull_number
add_issue_comment - owner repo issue_number body
merge_pull_request - owner repo pull_number commit_title commit_message merge_method
"""
# mcp-server-fetch 2026.10.24, and @modelcontextprotocol/server-brave-search
FETCH = "fetch RdIO url max_length start_index raw"
SEARCH = "brave_web_search - query count offset"


def server(table, **results):
    rows = [line.split() for line in table.strip().splitlines()]
    tools = [
        define(name, " ".join(arguments), hints.strip("-"), f"{name.replace('_', ' ').capitalize()}.")
        for name, hints, *arguments in rows
    ]
    return ScriptedServer(tools, results=results)
