# Builds gpu_probe for ci/gpu-check, against the LibTorch in TORCH: a conda prefix, or a wheel's or zip's folder.
# All else is header-only, from HEADERS, so it takes LibTorch's C++ ABI, whichever that is. The linker drops the
# functions that would need the readers of image files or YAML.

gpu := $(if $(wildcard $(TORCH)/lib/libtorch_cuda.so),cuda,none)
folders := system base config telemetry image cache sampling checkpoint plan device distributed model inference \
           task task/segmentation task/classification train
sources := $(filter-out %_cuda.cpp %_none.cpp src/base/spelling.cpp src/config/tree.cpp src/telemetry/prometheus.cpp, \
             $(wildcard $(folders:%=src/%/*.cpp))) $(wildcard src/*/*_$(gpu).cpp)
objects := $(sources:%.cpp=$(BUILD)/%.o)

cuda_headers := $(wildcard $(TORCH)/targets/x86_64-linux/include $(TORCH)/../nvidia/*/include \
                  $(CUDA_HOME)/include /usr/local/cuda/include $(TORCH)/../triton/backends/nvidia/include)
cuda_runtime := $(firstword $(wildcard $(TORCH)/lib/libcudart*.so.* $(TORCH)/../nvidia/*/lib/libcudart.so.* \
                  /usr/local/cuda/lib64/libcudart.so.*))
new_abi := $(shell grep -qa __cxx11 $(TORCH)/lib/libc10.so && echo 1 || echo 0)

CXXFLAGS := -std=c++20 -O2 -w -ffp-contract=off -fno-trapping-math -fno-math-errno -fopenmp -MMD \
            -Isrc -I$(HEADERS) -D_GLIBCXX_USE_CXX11_ABI=$(new_abi) \
            -DFMT_HEADER_ONLY -DSPDLOG_FMT_EXTERNAL -DXXH_INLINE_ALL -DUSE_DISTRIBUTED -DUSE_C10D_GLOO -DUSE_C10D_NCCL \
            $(addprefix -isystem,$(TORCH)/include $(TORCH)/include/torch/csrc/api/include) \
            $(addprefix -idirafter,$(cuda_headers) src/distributed/gloo_declarations) -ffunction-sections -fdata-sections
libraries := $(addprefix $(TORCH)/lib/lib,torch_cpu.so c10.so $(if $(filter cuda,$(gpu)),torch_cuda.so c10_cuda.so)) \
             $(if $(filter cuda,$(gpu)),$(cuda_runtime))

$(BUILD)/gpu_probe: $(BUILD)/tests/gpu/probe.o $(objects)
	$(CXX) -fopenmp -o $@ $^ -Wl,--gc-sections,--no-as-needed,--allow-shlib-undefined,--disable-new-dtags \
	  -Wl,-rpath,$(TORCH)/lib:$(dir $(cuda_runtime)) $(libraries) -ldl

$(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	@echo "compiling $<"
	@$(CXX) $(CXXFLAGS) -c $< -o $@

-include $(objects:.o=.d) $(BUILD)/tests/gpu/probe.d
