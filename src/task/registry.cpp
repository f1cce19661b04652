#include "task/task.h"

namespace trainer {

// Each is defined in its folder's task.cpp.
const Task& segmentation_task();
const Task& classification_task();
const Task& scan_classification_task();

const std::vector<const Task*>& tasks() {
  static const std::vector all{&segmentation_task(), &classification_task(), &scan_classification_task()};
  return all;
}

const Task& task_for(const Collection& collection) {
  for (const Task* task : tasks()) {
    if (task->accepts(collection)) return *task;
  }
  throw BadFile(collection.datasets[0].root, "has labels of a kind that no task supports.");
}

const Task& task_of(const Plan& plan) {
  std::vector<std::string> known;
  for (const Task* task : tasks()) {
    if (task->name() == plan.task) return *task;
    known.push_back(task->name());
  }
  throw UnknownName(plan.source, plan.task, known);
}

}  // namespace trainer
