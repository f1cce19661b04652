# The target `torch` for PyTorch as pip installs it: TRAINER_TORCH_PREFIX is site-packages/torch, and NVIDIA's wheels
# are beside it.

file(GLOB cuda_headers RELATIVE "${TRAINER_TORCH_PREFIX}" "${TRAINER_TORCH_PREFIX}/../nvidia/*/include")
file(GLOB cuda_folders RELATIVE "${TRAINER_TORCH_PREFIX}" "${TRAINER_TORCH_PREFIX}/../nvidia/*/lib")
foreach(header crt/host_config.h nv/target)
  file(GLOB found "${TRAINER_TORCH_PREFIX}/../nvidia/*/include/${header}")
  if(NOT found)
    message(FATAL_ERROR "This PyTorch came without CUDA's header ${header}. docs/building.md says what to install.")
  endif()
endforeach()

prebuilt(torch "${TRAINER_TORCH_PREFIX}" LIBRARIES torch_cpu c10 c10_cuda INCLUDES include ${cuda_headers})
file(GLOB versioned "${TRAINER_TORCH_PREFIX}/lib/libgomp*" "${TRAINER_TORCH_PREFIX}/../nvidia/*/lib/libcudart.so.*")
target_link_libraries(torch INTERFACE ${versioned})

# The wheel has the headers of another fmt, which would hide ours.
file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/include")
file(CREATE_LINK "${TRAINER_PREFIX}/include/fmt" "${CMAKE_BINARY_DIR}/include/fmt" SYMBOLIC)
target_include_directories(torch SYSTEM BEFORE INTERFACE "${CMAKE_BINARY_DIR}/include")

# In the package, `torch` is the link that bin/use-pytorch makes.
foreach(folder ${cuda_folders} lib)
  list(PREPEND runtime_path "${TRAINER_TORCH_PREFIX}/${folder}")
  list(PREPEND packaged_runtime_path "$ORIGIN/../torch/${folder}")
endforeach()
