// The few shapes of query, panel and board that the dashboards use.
import * as common from "@grafana/grafana-foundation-sdk/common";
import * as grafana from "@grafana/grafana-foundation-sdk/dashboard";
import { DataqueryBuilder } from "@grafana/grafana-foundation-sdk/prometheus";
import { PanelBuilder as Stat } from "@grafana/grafana-foundation-sdk/stat";
import { PanelBuilder as Timeseries } from "@grafana/grafana-foundation-sdk/timeseries";

const DATASOURCE = { type: "prometheus", uid: "${datasource}" };
const COLUMNS = 24;

/** The chosen cluster's series. @param {string} metric @param {string} [filter] */
export const of = (metric, filter) => `${metric}{job="$job"${filter ? `,${filter}` : ""}}`;

/** A counter's growth a second, added up by these labels. @param {string} metric @param {string} [filter] */
export const rate = (metric, by = "", filter) =>
  `sum${by && ` by (${by}) `}(rate(${of(metric, filter)}[$__rate_interval]))`;

/** @param {number} quantile @param {string} histogram */
export const quantile = (quantile, histogram) => `histogram_quantile(${quantile}, ${rate(`${histogram}_bucket`, "le")})`;

/** @param {string} histogram */
export const percentiles = (histogram) => ({ p50: quantile(0.5, histogram), p99: quantile(0.99, histogram) });

/** Lines over time. @param {string} title @param {string} unit @param {Record<string, string>} lines Queries by legend. */
export function graph(title, unit, lines, description = "") {
  const queries = Object.entries(lines).map(([legend, query], index) =>
    new DataqueryBuilder().refId(String.fromCharCode(65 + index)).expr(query).legendFormat(legend).range(),
  );
  const legend = new common.VizLegendOptionsBuilder()
    .showLegend(true)
    .displayMode(common.LegendDisplayMode.List)
    .placement(common.LegendPlacement.Bottom);
  const panel = new Timeseries().title(title).description(description).unit(unit).min(0).height(8);
  return panel.datasource(DATASOURCE).targets(queries).legend(legend).fillOpacity(10);
}

/** One current figure, red from `bad` upwards. @param {string} title @param {string} unit @param {string} query @param {number} [bad] */
export function figure(title, unit, query, bad) {
  const steps = bad ? [{ value: null, color: "green" }, { value: bad, color: "red" }] : [{ value: null, color: "text" }];
  return new Stat()
    .title(title)
    .unit(unit)
    .height(4)
    .datasource(DATASOURCE)
    .withTarget(new DataqueryBuilder().refId("A").expr(query).instant())
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .thresholds(new grafana.ThresholdsConfigBuilder().mode(grafana.ThresholdsMode.Absolute).steps(steps));
}

/** @param {string} name @param {string} from @param {Record<string, (Stat | Timeseries)[][]>} rows Lines of panels by row title. */
export function board(name, from, rows) {
  const jobs = new grafana.QueryVariableBuilder("job")
    .label("Cluster")
    .datasource(DATASOURCE)
    .query("label_values(ringway_build_info, job)")
    .refresh(grafana.VariableRefresh.OnTimeRangeChanged);
  const builder = new grafana.DashboardBuilder(`ringway ${name}`)
    .uid(`ringway-${name}`)
    .tags(["ringway"])
    .time({ from, to: "now" })
    .refresh("10s")
    .tooltip(grafana.DashboardCursorSync.Crosshair)
    .link(new grafana.DashboardLinkBuilder("ringway").type(grafana.DashboardLinkType.Dashboards).tags(["ringway"]))
    .withVariable(new grafana.DatasourceVariableBuilder("datasource").label("Data source").type("prometheus"))
    .withVariable(jobs);
  let id = 0;
  for (const [title, lines] of Object.entries(rows)) {
    builder.withRow(new grafana.RowBuilder(title).id(++id));
    for (const line of lines) {
      for (const panel of line) builder.withPanel(panel.id(++id).span(COLUMNS / line.length));
    }
  }
  return builder.build();
}
