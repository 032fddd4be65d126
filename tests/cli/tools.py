from tests.programs import ROOT

EXAMPLE = ROOT / "tests/cli/outage.kedi"
DEMO = ROOT / "docs/examples/redirect.kedi"

NASTY = "[red]x[/] :smile: \x1b[2J\x9b1m\x07\u202e\rerror: fake\nrun_0 boss: completed\u2028end"
ACTIVE = set("\x1b\x9b\x07\u202e\r")

# The lead's model is the test server, and so is its helper's.
TEAM = """
> model: openai-chat:test
> profile: helper:
    > instructions: You help.
> profile: lead:
    > instructions: You lead.
    > subagent: helper
> profile: boss:
    > subagent: lead
> use: boss
> task [job]: lead:
    >> Begin.
> show: Started.
> await [done]: job
= <`done.output`>
"""
