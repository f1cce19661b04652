#pragma once

#include <cstdint>
#include <string>

namespace trainer {

// This process's place among those that train one run. Only rank 0 writes.
struct Ranks {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // on this node
  int local_size = 1;
  std::string host;  // the rendezvous address
  std::uint16_t port = 29500;
  bool launcher_has_store = false;  // torchrun listens there; otherwise rank 0 does
  bool has_own_cpus = false;        // Slurm has divided the node's CPUs among the ranks
  bool has_own_gpu = false;         // and its GPUs, so that each sees one

  bool is_leader() const { return rank == 0; }
  bool on_one_node() const { return local_size == size; }

  // This rank's slots of a batch are [first_slot, end_slot).
  int first_slot(int batch_size) const { return static_cast<int>(std::int64_t{batch_size} * rank / size); }
  int end_slot(int batch_size) const { return static_cast<int>(std::int64_t{batch_size} * (rank + 1) / size); }
};

// From torchrun's variables, an Indexed Job's or srun's. Throws Error with ExitCode::usage.
Ranks ranks_from_environment();

}  // namespace trainer
