// The open approval requests, each with the exact input that it would let run.

import { useState } from "react";
import { api, path } from "../api";
import { visible } from "../json";
import type { ApprovalRequest } from "../models";
import { Digest, Facts, ListPage, Pager, Progress, RunLink, Time, Version } from "../parts";
import { LIST_POLL_MS, useAction, usePages } from "../requests";
import { Empty, ErrorBox, Json, StateIcon } from "../ui";

const TIERS: Record<string, string> = { T2: "T2 · consequential", T3: "T3 · irreversible" };

export function ApprovalsPage({ runId }: { runId: string | null }) {
  // Polled only while empty, so that no request slides under a pointer that was aimed at another.
  const [pollMs, setPollMs] = useState(0);
  const { items, error, paging, refresh } = usePages<ApprovalRequest>("approvals", { run_id: runId, limit: 10 }, pollMs);
  const wantedPollMs = items?.length === 0 ? LIST_POLL_MS : 0;
  if (pollMs !== wantedPollMs) setPollMs(wantedPollMs);
  const [voted, setVoted] = useState<ApprovalRequest>();
  const tools = (
    <>
      {runId && <a className="btn" href="#/approvals">Show those of all runs</a>}
      <button type="button" className="btn" onClick={refresh}>Refresh</button>
    </>
  );
  return (
    <ListPage title="Approvals" about="An approval holds for the exact input that is shown, and for no other." tools={tools}>
      {voted && (
        <output className="panel cluster notice-line">
          <StateIcon state={voted.verdict === "rejected" ? "failed" : "succeeded"} />
          <span>Step <strong>{voted.step}</strong> of <RunLink id={voted.run_id} /> {voted.verdict ? `is ${voted.verdict}` : "has your vote, and needs more"}.</span>
        </output>
      )}
      <Progress of={items} error={error} />
      {items?.length === 0 && (
        <div className="panel">
          <Empty title={runId ? "Nothing in this run waits for approval" : "Nothing waits for approval"}>
            A consequential step stops here until a person decides.
          </Empty>
        </div>
      )}
      {items?.map((request) => <Request key={request.request} request={request} onVoted={setVoted} />)}
      <Pager {...paging} />
    </ListPage>
  );
}

function Request({ request, onVoted }: { request: ApprovalRequest; onVoted: (request: ApprovalRequest) => void }) {
  const [comment, setComment] = useState("");
  const { act, busy, error } = useAction();
  const vote = (verb: string) =>
    void act(() => api.post<ApprovalRequest>(path`approvals/${request.run_id}/${request.step}/${verb}`, { comment, request: request.request }).then(onVoted));
  return (
    <article className="panel approval" aria-label={`${request.step} of ${request.run_id}`}>
      <header className="cluster">
        <StateIcon state="waiting" />
        <h2>{visible(request.message ?? `Run step ${request.step}?`)}</h2>
        <span className="soft-tag">{TIERS[request.tier] ?? request.tier}</span>
      </header>
      <div className="approval-body">
        <Facts
          of={{
            Run: <RunLink id={request.run_id} />,
            Workflow: <>{request.workflow} <Version number={request.version} /></>,
            Step: <>{request.step} <code className="muted">{request.uses}</code></>,
            Asked: <Time at={request.asked_at} />,
            Expires: request.expires_at && <Time at={request.expires_at} />,
            Request: <Digest value={request.request} />,
            "Input hash": <Digest value={request.input_hash} />,
            Votes: request.votes.length > 0 && request.votes.map((cast) => (
              <div key={cast.approver}>{visible(`${cast.approver} ${cast.verdict}${cast.comment && `: ${cast.comment}`}`)}</div>
            )),
          }}
        />
        <div>
          <h3>Exact input</h3>
          <Json value={request.input} />
          {Object.keys(request.config ?? {}).length > 0 && <><h3>Config</h3><Json value={request.config} /></>}
        </div>
      </div>
      <ErrorBox error={error} />
      {/* The second click of a double click could land on the next request, so it does not vote. */}
      <footer className="cluster">
        <input className="input" aria-label="Comment" placeholder="Comment, kept in the run's signed log" value={comment} onChange={(event) => setComment(event.target.value)} />
        <button type="button" className="btn btn-danger" disabled={busy} onClick={(click) => click.detail < 2 && vote("reject")}>Reject</button>
        <button type="button" className="btn btn-primary" disabled={busy} onClick={(click) => click.detail < 2 && vote("approve")}>Approve</button>
      </footer>
    </article>
  );
}
