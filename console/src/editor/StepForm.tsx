// The side panel of a draft's step: its edges, a field for each property of its schemas, and its YAML.
import { useId, useState } from "react";
import type { Document } from "yaml";
import type { Graph, Step } from "../canvas/graph";
import { formatJson } from "../json";
import { connect, disconnect, fieldAt, removeStep, setField, setYaml, yamlAt, type Edit, type Schema, type StepType } from "./program";

interface Props {
  program: Document;
  graph: Graph;
  step: Step;
  type?: StepType;
  /** Throws if the edit cannot be made. */
  apply: (edit: Edit) => void;
  /** Shows its own failure. */
  attempt: (edit: Edit) => void;
}

const COMMON: Schema = {
  properties: {
    join: { enum: ["all", "merge"], default: "all" },
    optional: { type: "boolean", default: false },
    timeout: { type: "duration" },
  },
};

const FOR_EACH: Schema = {
  properties: {
    items: { type: "array" },
    key: { type: "string", description: "What a redrive knows an item by, such as ${{ item.id }}. Without it, the item's whole value." },
    concurrency: { type: "integer", default: 16 },
  },
  required: ["items"],
};

export function StepForm({ program, graph, step, type, apply, attempt }: Props) {
  const at = ["steps", step.id];
  const secrets = Object.fromEntries((type?.secrets ?? []).map((slot) => [slot, { type: "string" }]));
  const fields = (title: string, path: string[], schema?: Schema) => {
    const properties = Object.entries(schema?.properties ?? {});
    return properties.length > 0 && (
      <section>
        <h3>{title}</h3>
        {properties.map(([key, field]) => {
          const isText = field.type === "string";
          return (
            <Field
              key={key}
              label={key}
              schema={field}
              required={schema?.required?.includes(key)}
              value={fieldAt(program, [...path, key], isText)}
              onChange={(typed) => apply(setField([...path, key], typed, isText))}
            />
          );
        })}
      </section>
    );
  };
  return (
    <>
      {fields("Input", [...at, "with"], type?.input)}
      {step.forEach && fields("For each item", [...at, "for_each"], FOR_EACH)}
      {fields("Config", [...at, "config"], type?.config)}
      {fields("Secrets", [...at, "secrets"], { properties: secrets, required: type?.secrets })}
      <section>
        <h3>Runs after</h3>
        <div className="ed-chips">
          {step.needs.map(([source, port]) => (
            <button key={`${source}.${port}`} className="btn" aria-label={`Disconnect ${source}.${port}`} onClick={() => attempt(disconnect({ source, port, target: step.id }))}>
              {source}.{port} ×
            </button>
          ))}
        </div>
        <select
          className="input"
          aria-label="Connect a port"
          value=""
          onChange={({ target }) => {
            const [source, port] = target.value.split(".");
            attempt(connect({ source, port, target: step.id }));
          }}
        >
          <option value="">Connect a port…</option>
          {graph.steps.flatMap((other) => (other === step ? [] : other.ports.map((port) => <option key={`${other.id}.${port}`}>{other.id}.{port}</option>)))}
        </select>
      </section>
      <section>
        <Field label="Step YAML" value={yamlAt(program, at)} onChange={(typed) => apply(setYaml(at, typed))} />
      </section>
      {fields("Behaviour", at, COMMON)}
      <section>
        <button className="btn ed-danger" onClick={() => attempt(removeStep(step.id))}>Remove step</button>
      </section>
    </>
  );
}

interface FieldProps {
  label: string;
  value: string;
  onChange: (typed: string) => void;
  schema?: Schema; // without one, the field is a block of YAML
  required?: boolean;
}

/** Applies each keystroke that parses. Text that does not stays here, and makes the form invalid. */
function Field({ label, value, onChange, schema, required }: FieldProps) {
  const id = useId();
  const [typed, setTyped] = useState<string>();
  const [fault, setFault] = useState("");
  const shown = typed ?? value;
  const choices = schema?.enum ?? (schema?.type === "boolean" ? [true, false] : undefined);
  const control = {
    id,
    className: "input ed-code",
    value: shown,
    spellCheck: false,
    placeholder: schema?.default === undefined ? undefined : typeof schema.default === "string" ? schema.default : formatJson(schema.default),
    "aria-invalid": Boolean(fault),
    onBlur: () => fault || setTyped(undefined),
    onChange({ target }: { target: HTMLInputElement | HTMLTextAreaElement }) {
      let message = "";
      try {
        onChange(target.value);
      } catch (error) {
        message = (error as Error).message;
      }
      setTyped(target.value);
      setFault(message);
      target.setCustomValidity(message);
    },
  };
  return (
    <div className="ed-field">
      <div>
        <label htmlFor={id} className={schema ? undefined : "ed-heading"}>{label}</label>
        {schema && <small>{[[schema.type ?? []].flat().join(" or "), required && "required"].filter(Boolean).join(" · ")}</small>}
      </div>
      {!schema ? (
        <textarea {...control} wrap="off" rows={Math.min(20, shown.split("\n").length + 2)} />
      ) : choices ? (
        <input {...control} list={`${id}-choices`} />
      ) : (
        <textarea {...control} rows={1} />
      )}
      {choices && <datalist id={`${id}-choices`}>{choices.map((choice) => <option key={String(choice)}>{String(choice)}</option>)}</datalist>}
      {fault ? <small role="alert" className="ed-danger">{fault}</small> : schema?.description && <small>{schema.description}</small>}
    </div>
  );
}
