#include "report/exit_file.h"

#include <fcntl.h>

#include "system/notify.h"
#include "system/posix.h"
#include "system/records.h"

namespace trainer {

ExitFile::ExitFile(const RunFolder& folder)
    : previous_(read_last_exit(folder)),
      file_(::open(folder.last_exit().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
  overwrite_record(
      file_.get(),
      exit_record(std::nullopt,
                  "it was killed, and no init survived to record how: by `docker kill`, a stop that outlasted its "
                  "grace period, an OOM kill of the whole container, or the loss of the machine."));
  if (file_) Notifier().send({.store_fd = true, .fd_name = exit_record_name}, file_.get());
}

void ExitFile::write(ExitCode code, std::string_view reason) const {
  overwrite_record(file_.get(), exit_record(to_int(code), code == ExitCode::ok ? "finished" : reason));
}

Json read_last_exit(const RunFolder& folder) {
  const Json record =
      Json::parse(read_small_file(folder.last_exit()).value_or(""), nullptr, /*allow_exceptions=*/false);
  const bool whole = record.is_object() && record.contains("exit_code") && record.value("reason", Json()).is_string();
  return whole ? record : Json();
}

}  // namespace trainer
