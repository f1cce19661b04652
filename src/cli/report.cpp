#include "cli/commands.h"
#include "report/page.h"

namespace trainer {

void report_command(const ReportOptions& options) {
  const std::string html = render_report({options.folder});
  const fs::path path = options.output.empty() ? options.folder / "report.html" : options.output;
  try {
    write_durably(real_file_system(), path, html);
  } catch (const IoError& error) {
    throw Error(ExitCode::bad_output, "{} Name another file with --output.", error.what());
  }
  print(path.string() + "\n");
}

}  // namespace trainer
