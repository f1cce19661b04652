#include "cli/commands.h"
#include "cli/print.h"
#include "report/html.h"
#include "report/page.h"
#include "report/side_by_side.h"
#include "report/status.h"
#include "task/task.h"
#include "telemetry/bounded_log.h"

namespace trainer {
namespace {

bool is_in_bucket(const fs::path& place) { return S3Address::is_one(place.native()); }

// `sources` gets the files that its patient images came from.
std::string report_of_run(const fs::path& place, std::vector<std::string>& sources, Heartbeat& heartbeat) {
  std::optional<RemoteCopy> copy;
  if (is_in_bucket(place)) {
    const RunFolder run;
    std::vector<std::string> names = status_files();
    names.insert(names.end(),
                 {run.timings(), run.monitor(), older_half(run.monitor()), run.summary(), run.case_results()});
    copy.emplace(S3Address(place.native(), "DIR"), RemoteCopy::only(names), heartbeat);
  }
  const RunFolder folder{copy ? copy->path() : place};
  return render_report(folder, copy ? read_status(*copy) : read_status(folder), [&](const Manifest& manifest) {
    const Task& task = task_of(manifest.plan);
    const Metric metric = task.metric(manifest.plan);
    // Overlays need the preprocessed cases, which a bucket does not have.
    const auto draw = task.presenter().galleries;
    const auto galleries = copy || !draw ? std::vector<Gallery>() : draw(folder, manifest);
    for (const Gallery& gallery : galleries) std::ranges::copy(gallery.sources, std::back_inserter(sources));
    if (!sources.empty()) {
      for (const Json& dataset : manifest.config.at("data").at("datasets")) sources.push_back(dataset.at("path"));
    }
    return TaskReport{.metric = metric.name, .metric_title = metric.title, .galleries = galleries};
  });
}

}  // namespace

void report_command(Process& process, const ReportOptions& options) {
  const fs::path& first = options.folders.at(0);
  const bool is_one_folder = options.folders.size() == 1;
  if (!is_one_folder && std::ranges::any_of(options.folders, is_in_bucket)) {
    throw Error(ExitCode::usage,
                "a report of several runs needs their folders, not s3:// addresses. Report each by itself.");
  }
  const bool is_one_run =
      is_one_folder && (is_in_bucket(first) || !is_present(CrossValidationFolder{first}.description()));
  std::vector<std::string> sources;
  const std::string html =
      is_one_run ? report_of_run(first, sources, process.heartbeat()) : render_side_by_side(options.folders);
  const fs::path path = options.output.empty()
                            ? (is_one_folder && !is_in_bucket(first) ? first : fs::path()) / "report.html"
                            : options.output;
  try {
    write_page(path, html, audience_of(sources, path));
  } catch (const IoError& error) {
    throw Error(ExitCode::bad_output, "{} Name another file with --output.", error.what());
  }
  print(path.string() + "\n");
}

}  // namespace trainer
