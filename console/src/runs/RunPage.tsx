// A live run, drawn on the version that it is pinned to.

import { useEffect, useMemo, useState } from "react";
import { api, path } from "../api";
import { Canvas } from "../canvas/Canvas";
import { graphOfSealed } from "../canvas/graph";
import { useLayout } from "../canvas/useLayout";
import { visible } from "../json";
import { type Effect, type Explanation, hasEnded, type Verification, type WorkflowRun } from "../models";
import { count, Digest, Facts, Pager, Progress, RunLink, StatePill, Time } from "../parts";
import { useGet } from "../requests";
import { Empty, ErrorBox, Json, StateIcon } from "../ui";
import { Cancel, Signal } from "./actions";
import { EarlierEffect } from "./effects";
import { Redrive } from "./Redrive";
import { Resolve } from "./Resolve";
import { useStatus, waitsToResolve } from "./status";
import { StepPanel } from "./StepPanel";
import { Timeline } from "./Timeline";

const LIVE_POLL_MS = 1000;
const EFFECTS_PER_PAGE = 20;
const TABS = ["Timeline", "Steps", "Details"];

export function RunPage({ id }: { id: string }) {
  const [pollMs, setPollMs] = useState(LIVE_POLL_MS);
  const { data: run, error } = useStatus(id, pollMs);
  const [step, setStep] = useState<string | null>(null);
  const [tab, setTab] = useState(TABS[0]);
  if (run && hasEnded(run) && pollMs) setPollMs(0);
  if (!run && error) {
    return <Empty title="This run cannot be shown"><ErrorBox error={error} /><p><a href="#/runs">Go to the runs</a></p></Empty>;
  }
  if (!run) return <Progress of={run} error={error} />;
  return (
    <div className="run-page">
      <Header run={run} />
      <ErrorBox error={error} />
      <Why run={run} />
      <div className="run-body">
        <div className="run-canvas"><Drawing run={run} selected={step?.split(/[[.]/)[0] ?? null} onSelect={setStep} /></div>
        <aside className="run-side" aria-label="About this run">
          {step ? <StepPanel key={step} id={id} name={step} pollMs={pollMs} onSelect={setStep} /> : (
            <>
              <div className="run-tabs">
                {TABS.map((name) => <button key={name} type="button" aria-pressed={name === tab} onClick={() => setTab(name)}>{name}</button>)}
              </div>
              <div className="run-side-body">
                {tab === "Timeline" && <Timeline id={id} pollMs={pollMs} onSelect={setStep} />}
                {tab === "Steps" && <Steps run={run} onSelect={setStep} />}
                {tab === "Details" && <Details run={run} />}
              </div>
            </>
          )}
        </aside>
      </div>
    </div>
  );
}

function Header({ run }: { run: WorkflowRun }) {
  return (
    <header className="run-head">
      <div>
        <div className="cluster">
          <h1>{run.run_id}</h1>
          <output data-run-state={run.state}><StatePill state={run.state} /></output>
        </div>
        <div className="run-meta">
          <span><a href={path`#/workflows/${run.workflow}`}>{run.workflow}</a> <span data-run-version={run.version}>version {run.version}</span></span>
          {run.seal && <span data-run-seal={run.seal}>Seal <Digest value={run.seal} /></span>}
          <span>Started <Time at={run.started_at} /></span>
          <Chain key={run.state} id={run.run_id} />
        </div>
      </div>
      <div className="cluster">
        <Resolve id={run.run_id} waits={waitsToResolve(run)} />
        {run.state === "failed" && !run.redriven_as && <Redrive run={run} />}
        {!hasEnded(run) && <><Signal id={run.run_id} /><Cancel id={run.run_id} /></>}
      </div>
    </header>
  );
}

/** Verifying reads the whole log, so it is done for each state of the run and on request, not at each poll. */
function Chain({ id }: { id: string }) {
  const [result, setResult] = useState<Verification | Error>();
  useEffect(() => {
    if (!result) api.post<Verification>(path`runs/${id}/audit/verify`).then(setResult, setResult);
  }, [id, result]);
  const [state, text] = !result ? ["running", "Verifying the chain…"]
    : result instanceof Error ? ["pending", `Chain not checked: ${result.message}`]
    : result.ok ? ["succeeded", `Chain verified: ${count(result.records, "signed record")}`]
    : ["failed", `Chain broken: ${result.fault}`];
  return (
    <button type="button" className="text-button" title="Verify again" style={{ color: `var(--state-${state})` }} onClick={() => setResult(undefined)}>
      <StateIcon state={state} />{visible(text)}
    </button>
  );
}

function Sentence({ statement, until, how, command }: Explanation) {
  const text = visible([statement, how].filter(Boolean).join(" "));
  const at = until ? text.indexOf(until) : -1; // the first is the engine's own, as a handler's words come later
  return (
    <p>
      {until && at >= 0 ? <>{text.slice(0, at)}<Time at={until} />{text.slice(at + until.length)}</> : text}
      {command && <>: <code>tickseal {visible(command)}</code></>}
    </p>
  );
}

function Why({ run }: { run: WorkflowRun }) {
  if (!run.explanations.length) return null;
  return (
    <div className="run-why" style={{ color: `var(--state-${run.state})` }}>
      <StateIcon state={run.state} />
      <div>
        {run.explanations.map((explanation, index) => <Sentence key={index} {...explanation} />)}
      </div>
      {run.waiting_for.some(({ reason }) => reason === "approval") && <a className="btn btn-primary" href={path`#/approvals?run=${run.run_id}`}>Review request</a>}
      {run.redriven_as && <a className="btn" href={path`#/runs/${run.redriven_as}`}>Open the new run</a>}
    </div>
  );
}

function Drawing({ run, selected, onSelect }: { run: WorkflowRun; selected: string | null; onSelect: (step: string | null) => void }) {
  const pinned = `${run.workflow}@${run.version}`;
  const { data: sealed, error } = useGet<Parameters<typeof graphOfSealed>[0]>(path`workflows/${pinned}/program`);
  const graph = useMemo(() => sealed && graphOfSealed(sealed), [sealed]);
  const [layout, setLayout, saving] = useLayout(pinned);
  if (!graph || !layout) return <Progress of={null} error={error} />;
  return (
    <>
      <Canvas graph={graph} layout={layout} onLayoutChange={setLayout} states={run.steps} selected={selected} onSelect={onSelect} />
      {saving.error != null && <div className="run-layout-error"><ErrorBox error={`The layout is not being saved. ${(saving.error as Error).message}`} /></div>}
    </>
  );
}

function Steps({ run, onSelect }: { run: WorkflowRun; onSelect: (step: string) => void }) {
  return (
    <div>
      {Object.entries(run.steps).map(([name, { state }]) => (
        <button key={name} type="button" className="run-step-row" onClick={() => onSelect(name)}>
          <StateIcon state={state} /><span>{name}</span><span className="muted" aria-hidden>{state}</span>
        </button>
      ))}
    </div>
  );
}

function Details({ run }: { run: WorkflowRun }) {
  const { usage } = run;
  const used = (spent: number, most: number | null) => (most === null ? `${spent}` : `${spent} of ${most}`);
  return (
    <>
      <Facts
        of={{
          "Started by": run.actor && visible(run.actor),
          Seal: run.seal && <code>{run.seal}</code>,
          "Steps used": usage && used(usage.steps, usage.steps_max),
          Cost: usage && used(usage.cost, usage.cost_max),
          Parent: run.origin?.run && <RunLink id={run.origin.run} />,
          "Redrive of": run.redrive_of && <RunLink id={run.redrive_of} />,
        }}
      />
      <ErrorBox error={run.error} />
      {run.state === "completed" && <section><h3>Output</h3><Json value={run.output} /></section>}
      {run.uncompensated.length > 0 && (
        <section aria-label="Not compensated">
          <h3>Not compensated</h3>
          <div className="run-effect">
            <p className="muted">This work may have happened, and the run could not compensate it.</p>
            <p>{run.uncompensated.join(", ")}</p>
          </div>
        </section>
      )}
      {run.unclaimed.length > 0 && <Unclaimed effects={run.unclaimed} />}
    </>
  );
}

function Unclaimed({ effects }: { effects: Effect[] }) {
  const [number, setNumber] = useState(1);
  const end = number * EFFECTS_PER_PAGE;
  return (
    <section aria-label="Unclaimed effects">
      <h3>{count(effects.length, "unclaimed effect")}</h3>
      {effects.slice(end - EFFECTS_PER_PAGE, end).map((effect) => <div key={effect.id} className="run-effect"><EarlierEffect effect={effect} /></div>)}
      <Pager number={number} previous={number > 1 ? () => setNumber(number - 1) : undefined} next={end < effects.length ? () => setNumber(number + 1) : undefined} />
    </section>
  );
}
