#pragma once

#include <string>
#include <vector>

#include "run/process.h"

namespace trainer {

// Parses the arguments after the program's name, and runs the command that they name. Throws Error.
void run_command_line(Process& process, const std::vector<std::string>& arguments);

}  // namespace trainer
