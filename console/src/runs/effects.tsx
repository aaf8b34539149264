// How the effects of earlier runs look, and why one holds a step up.

import type { Change, Effect } from "../models";
import { RunLink } from "../parts";
import { Json } from "../ui";

export const CAUSES: Record<Change["cause"], string> = {
  differs: "It has already had an effect, with another contract, config or input.",
  follows_compensated: "It has already had its effect, after work that has since been compensated.",
  started: "The run with that id has already been started.",
  same_input: "Another step has already done the same.",
  orphan: "Its handler has orphans: effects for steps or items that this run no longer comes to.",
};

/** A call of a handler, whole. */
export function Call({ uses, config, input }: Pick<Change, "uses" | "config" | "input">) {
  return (
    <>
      <p><code>{uses}</code> with this input</p>
      <Json value={input} />
      {Object.keys(config ?? {}).length > 0 && <><p>and this config</p><Json value={config} /></>}
    </>
  );
}

export function EarlierEffect({ effect }: { effect: Effect }) {
  return (
    <>
      <p>Step <strong>{effect.step}</strong> of <RunLink id={effect.run_id} /> {effect.in_doubt ? <strong>may have called</strong> : "called"}</p>
      <Call {...effect} />
    </>
  );
}
