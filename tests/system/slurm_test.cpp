#include "system/slurm.h"

#include "tests/support.h"

namespace trainer {
namespace {

std::optional<SlurmStep> step_with(const std::map<std::string, std::string>& variables) {
  return slurm_step([&](const std::string& name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

TEST(Slurm, ABatchScriptIsNoStep) { EXPECT_FALSE(step_with({{"SLURM_NTASKS", "4"}, {"SLURM_PROCID", "0"}})); }

TEST(Slurm, AnInteractiveShellIsNoStep) {
  EXPECT_FALSE(step_with({{"SLURM_STEP_NODELIST", "n1"}, {"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_PTY_PORT", "40000"}}));
}

TEST(Slurm, ATaskFindsItsPlaceAndTheFirstHost) {
  for (const auto& [list, first] : {std::pair("gpu[07-09,12],login1", "gpu07"), std::pair("a1,b[2-3]", "a1"),
                                    std::pair("rack[3,5]-n[10-11].lan", "rack3-n10.lan"), std::pair("n[4]", "n4")}) {
    const SlurmStep step = step_with({{"SLURM_STEP_NODELIST", list},
                                      {"SLURM_STEP_NUM_TASKS", "11"},
                                      {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"},
                                      {"SLURM_NODEID", "2"},
                                      {"SLURM_PROCID", "9"},
                                      {"SLURM_LOCALID", "1"},
                                      {"SLURM_CPUS_ON_NODE", "12"},
                                      {"SLURM_JOB_ID", "123456"}})
                               .value();
    EXPECT_EQ(step.first_host, first);
    EXPECT_EQ(std::tie(step.task, step.tasks, step.local_task, step.local_tasks, step.cpus, step.port),
              std::make_tuple(9, 11, 1, 3, 4, 14'560));
  }
}

}  // namespace
}  // namespace trainer
