#include "cli/commands.h"
#include "cli/print.h"
#include "report/page.h"
#include "report/status.h"
#include "task/task.h"
#include "telemetry/bounded_log.h"

namespace trainer {

void report_command(Process& process, const ReportOptions& options) {
  std::optional<RemoteCopy> copy;
  if (S3Address::is_one(options.folder.native())) {
    const RunFolder run;
    std::vector<std::string> names = status_files();
    names.insert(names.end(), {run.timings(), run.monitor(), older_half(run.monitor())});
    copy.emplace(S3Address(options.folder.native(), "DIR"), RemoteCopy::only(names), process.heartbeat());
  }
  const RunFolder folder{copy ? copy->path() : options.folder};
  const std::string html =
      render_report(folder, copy ? read_status(*copy) : read_status(folder), [&](const Manifest& manifest) {
        const Task& task = task_of(manifest.plan);
        const Metric metric = task.metric(manifest.plan);
        // Overlays need the preprocessed cases, which a bucket does not have.
        return TaskReport{.metric = metric.name,
                          .metric_title = metric.title,
                          .gallery = copy ? std::nullopt : task.gallery(folder, manifest)};
      });
  const fs::path path = options.output.empty() ? (copy ? fs::path() : options.folder) / "report.html" : options.output;
  try {
    write_durably(real_file_system(), path, html);
  } catch (const IoError& error) {
    throw Error(ExitCode::bad_output, "{} Name another file with --output.", error.what());
  }
  print(path.string() + "\n");
}

}  // namespace trainer
