// The runs that need a person, with what can be done about each.

import { visible } from "../json";
import { hasEnded, type RunSummary } from "../models";
import { ListPage, Pager, Progress, RunLink, StatePill, Table, Time, Version } from "../parts";
import { usePages } from "../requests";
import { Dismiss } from "../runs/actions";
import { Redrive } from "../runs/Redrive";
import { Resolve } from "../runs/Resolve";
import { useStatus, waitsToResolve } from "../runs/status";
import { Empty } from "../ui";

export function DeadLettersPage() {
  const { items, error, paging } = usePages<RunSummary>("dead-letters", { limit: 25 });
  return (
    <ListPage title="Dead letters" about="Runs that failed, cannot be read, or have a step to resolve.">
      <Progress of={items} error={error} />
      {items?.length === 0 && <div className="panel"><Empty title="No dead letters">No run needs a person right now.</Empty></div>}
      {!!items?.length && (
        <Table columns={["Run", "State", "Why", "Actions"]}>
          {items.map((run) => (
            <tr key={run.run_id}>
              <td>
                <RunLink id={run.run_id} />
                <div className="muted cell-detail">{run.workflow} <Version number={run.version} /> <Time at={run.started_at} /></div>
              </td>
              <td><StatePill state={run.state} /></td>
              <td className="cell-prose">{visible(run.review ?? "")}</td>
              <td className="cell-actions">
                <div className="cluster">
                  {run.state === "failed" && <Redrive run={run} />}
                  {hasEnded(run) ? <Dismiss id={run.run_id} /> : <LiveActions key={run.review} id={run.run_id} />}
                </div>
              </td>
            </tr>
          ))}
        </Table>
      )}
      <Pager {...paging} />
    </ListPage>
  );
}

/** Only its status says which steps of a live run wait to be resolved. */
function LiveActions({ id }: { id: string }) {
  const { data, error } = useStatus(id);
  const waits = waitsToResolve(data);
  if (!data && !error) return null;
  return waits.length ? <Resolve id={id} waits={waits} /> : <Dismiss id={id} />;
}
