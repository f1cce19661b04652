# Each folder is one library, and includes only the folders above it in this file.
precompiled_header(common_pch common_pch.h common)

trainer_library(system)
trainer_library(base PCH common_pch USES system)
target_link_libraries(trainer_base PUBLIC common)
trainer_library(config PCH common_pch USES base HIDES yaml)
trainer_library(telemetry PCH common_pch USES base)
trainer_library(image PCH common_pch USES config)
trainer_library(cache PCH common_pch USES image)
trainer_library(sampling PCH common_pch USES cache)
trainer_library(checkpoint PCH common_pch USES config telemetry)
trainer_library(formats PCH common_pch USES image HIDES imaging)
trainer_library(dataset PCH common_pch USES formats cache checkpoint)
trainer_library(report PCH common_pch USES dataset)

# The loops over voxels.
target_compile_options(trainer_image PRIVATE -fvect-cost-model=dynamic)
target_compile_options(trainer_sampling PRIVATE -fvect-cost-model=dynamic)

if(TRAINER_SANITIZE)
  return()
endif()

# From here on, the files named in `with_torch` include LibTorch. The others keep it behind plain headers, and
# compile several times faster.
precompiled_header(torch_pch torch_pch.h common torch)
set(with_torch device/device.cpp device/autocast.cpp device/cpu_memory.cpp device/tensors.cpp device/gpu_${gpu}.cpp
               device/threads.cpp model/norm_activation.cpp model/network.cpp model/unet.cpp model/transformer.cpp
               model/vit.cpp model/swin.cpp model/scripted.cpp model/fine_tuning.cpp task/class_sums.cpp task/losses.cpp
               predict/patch_model.cpp team/board.cpp team/collectives.cpp team/nccl_${gpu}.cpp train/gradient_sum.cpp
               train/optimizer.cpp train/learner.cpp)
set(c10d_headers "-isystem${TRAINER_TORCH_PREFIX}/include/torch/csrc/api/include"
                 "-idirafter${CMAKE_CURRENT_SOURCE_DIR}/team/gloo_declarations")
set_source_files_properties(team/collectives.cpp team/nccl_cuda.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS
  "-DUSE_DISTRIBUTED;-DUSE_C10D_GLOO;-DUSE_C10D_NCCL;${c10d_headers}")
# at::parallel_for is inlined, and is serial without OpenMP.
set_source_files_properties(device/threads.cpp model/norm_activation.cpp task/class_sums.cpp
                            PROPERTIES COMPILE_OPTIONS -fopenmp SKIP_PRECOMPILE_HEADERS ON)

# torch_library(NAME USES library...)
function(torch_library name)
  file(GLOB plain CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "${name}/*.cpp")
  list(FILTER plain EXCLUDE REGEX "_(cuda|none).cpp$")
  list(REMOVE_ITEM plain ${with_torch})
  list(FILTER with_torch INCLUDE REGEX "^${name}/")
  trainer_library(${name} PCH torch_pch SOURCES ${with_torch} HIDES torch ${ARGN})
  if(plain)
    add_library(trainer_${name}_plain OBJECT ${plain})
    target_link_libraries(trainer_${name}_plain PRIVATE trainer_base)
    target_precompile_headers(trainer_${name}_plain REUSE_FROM common_pch)
    target_sources(trainer_${name} PRIVATE $<TARGET_OBJECTS:trainer_${name}_plain>)
  endif()
endfunction()

torch_library(device USES config telemetry)
torch_library(team USES config telemetry)
torch_library(model USES device checkpoint)
torch_library(task USES device image)
torch_library(predict USES model sampling checkpoint)
torch_library(train USES predict task team)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_library(trainer_cli OBJECT ${cli_sources})
target_link_libraries(trainer_cli PUBLIC trainer_train trainer_report)
target_precompile_headers(trainer_cli REUSE_FROM common_pch)
set_source_files_properties(cli/main.cpp cli/set_up.cpp PROPERTIES COMPILE_DEFINITIONS
                            "TRAINER_VERSION=\"${PROJECT_VERSION}\";TRAINER_FLAVOR=\"${TRAINER_FLAVOR}\"")
add_executable(trainer)
add_executable(trainer-packaged EXCLUDE_FROM_ALL)
set_target_properties(trainer-packaged PROPERTIES PACKAGED ON)
foreach(program trainer trainer-packaged)
  target_link_libraries(${program} PRIVATE trainer_cli)
  target_link_options(${program} PRIVATE -rdynamic) # for names in stack traces
endforeach()
