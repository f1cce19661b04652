#include "cli/commands.h"
#include "cli/print.h"
#include "report/page.h"
#include "task/task.h"

namespace trainer {

void report_command(const ReportOptions& options) {
  const RunFolder folder{options.folder};
  const std::string html = render_report(folder, [&](const Manifest& manifest) {
    const Task& task = task_of(manifest.plan);
    const Metric metric = task.metric(manifest.plan);
    return TaskReport{.metric = metric.name, .metric_title = metric.title, .gallery = task.gallery(folder, manifest)};
  });
  const fs::path path = options.output.empty() ? options.folder / "report.html" : options.output;
  try {
    write_durably(real_file_system(), path, html);
  } catch (const IoError& error) {
    throw Error(ExitCode::bad_output, "{} Name another file with --output.", error.what());
  }
  print(path.string() + "\n");
}

}  // namespace trainer
