"""The examples in each command's `--help`, by the command's words. A group shows its commands' first."""

_BY_COMMAND = {
    "init": ["tickseal init", "tickseal init my-project"],
    "sandbox": ["tickseal sandbox", "tickseal sandbox --port 8701"],
    "validate": ["tickseal validate release.yaml", "tickseal validate workflows/*.yaml --json"],
    "publish": ["tickseal publish release.yaml"],
    "versions": ["tickseal versions release --limit 5"],
    "diff": ["tickseal diff release.yaml", "tickseal diff release@1 release@2"],
    "catalog": ["tickseal catalog", "tickseal catalog --handlers handlers:registry --json"],
    "schema": ["tickseal schema > workflow.schema.json"],
    "layout get": ["tickseal layout get release@2 --json > layout.json"],
    "layout set": ["tickseal layout set release layout.json"],
    "graph": ["tickseal graph release.yaml > release.mmd", "tickseal graph r1"],
    "run": [
        """tickseal run release.yaml --input '{"version": "1.4.0"}' --id r1""",
        "tickseal run release.yaml --input @input.json --json",
    ],
    "tick": ["tickseal tick", "tickseal tick --max-steps 10"],
    "worker": ["tickseal worker", "tickseal worker --store dynamodb://runs"],
    "serve": ["tickseal serve", "tickseal serve --api http://127.0.0.1:8700"],
    "mcp": ["tickseal mcp", "tickseal mcp --api http://127.0.0.1:8700"],
    "start": ["""tickseal start release --input '{"version": "1.4.0"}' --id r1""", "tickseal start report@2"],
    "status": ["tickseal status r1", "tickseal status r1 --all --json"],
    "runs": ["tickseal runs --limit 10", "tickseal runs --workflow release --state failed"],
    "history": ["tickseal history r1"],
    "signal": ["""tickseal signal r1 paid --data '{"amount": 40}' --id payment-7"""],
    "cancel": ["tickseal cancel r1", "tickseal cancel --workflow release@1 --dry-run"],
    "approvals": ["tickseal approvals", "tickseal approvals r1 --json"],
    "approve": ['tickseal approve r1 install --comment "Ship it"', "tickseal approve r2 'pay[0]' 'pay[1]'"],
    "reject": ['tickseal reject r1 install --comment "Wrong version"'],
    "dead-letters": ["tickseal dead-letters"],
    "redrive": [
        "tickseal redrive r1",
        "tickseal redrive r1 --version 2 --dry-run",
        "tickseal redrive --workflow release --version 2 --dry-run",
    ],
    "dismiss": ["tickseal dismiss r1"],
    "resolve": [
        """tickseal resolve r1 pay --output '{"id": "p7"}'""",
        "tickseal resolve r1 pay --attempt 2 --retry",
        "tickseal resolve r1~r1 pay --keep",
    ],
    "disable": ['tickseal disable release@2 --reason "It installs the wrong build"'],
    "enable": ["tickseal enable release@2"],
    "check-deploy": ["tickseal check-deploy --handlers handlers:registry"],
    "audit verify": ["tickseal audit verify r1", "tickseal audit verify r1.jsonl --keys keys.json"],
    "audit export": ["tickseal audit export r1 > r1.jsonl"],
    "audit show": ["tickseal audit show r1 install"],
    "secrets set": ["tickseal secrets set billing/token", "tickseal secrets set billing/token < token.txt"],
    "keys": ["tickseal keys --json > keys.json", "tickseal keys --rotate publisher"],
}


def examples(words: str) -> list[str]:
    if not words:
        return [_BY_COMMAND[name][0] for name in ("init", "run", "status")]
    return _BY_COMMAND.get(words) or [
        lines[0] for name, lines in _BY_COMMAND.items() if name.startswith(f"{words} ")
    ]
