// As much of NVIDIA's driver and of NVRTC as the runtime calls. It aborts where the driver's rules
// are broken. A "cubin" is the path of a library that g++ makes of the kernel and the CUDA shim.
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <string>
#include <time.h>
#include <unistd.h>
#include <vector>

typedef unsigned long long Word;
enum { SUCCESS, OUT_OF_MEMORY = 2, COMPILATION_FAILED = 6 };
const size_t MEMORY = 64 << 20;

struct Kernel {
  void (*launch)(void *entry, const Word *arguments, int blocks, int threads);
  void *entry;
  int arguments;
};

struct Launch {
  Kernel *kernel;
  unsigned blocks, threads;
  std::vector<Word> arguments;
};

// CUDA_KERNEL_NODE_PARAMS_v2
struct Parameters {
  Kernel *kernel;
  unsigned grid[3], block[3], shared;
  void **arguments, **extra, *other_kernel, *context;
};

typedef std::vector<Launch> Graph;

static std::mutex device;
static std::map<Word, size_t> allocations;
static bool is_initialised;
static int primary;
static thread_local void *current;

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "%s: %s\n", __func__, #holds), abort()))
#define ENTER REQUIRE(current == &primary); std::lock_guard<std::mutex> lock(device)

static void *memory(Word start, size_t bytes) {
  REQUIRE(allocations.count(start) && 0 < bytes && bytes <= allocations[start]);
  return (void *)start;
}

static Launch prepare(const Parameters &p) {
  REQUIRE(p.grid[0] > 0 && p.grid[1] * p.grid[2] * p.block[1] * p.block[2] == 1 && !p.extra);
  Launch launch = {p.kernel, p.grid[0], p.block[0]};
  for (int n = 0; n < p.kernel->arguments; n++) launch.arguments.push_back(*(Word *)p.arguments[n]);
  return launch;
}

static int run(const Launch &launch) {
  memory(launch.arguments[0], 1);
  launch.kernel->launch(launch.kernel->entry, launch.arguments.data(), launch.blocks, launch.threads);
  return SUCCESS;
}

extern "C" {
int nvrtcCreateProgram(std::string **program, const char *source, ...) {
  return *program = new std::string(source), SUCCESS;
}

int nvrtcCompileProgram(std::string *program, int, const char **options) {
  REQUIRE(!strcmp(options[0], "--gpu-architecture=sm_90"));
  std::string path = std::string(getenv("TMPDIR")) + "/XXXXXX";
  close(mkstemp(&path[0]));
  FILE *compiler = popen(("g++ -w -shared -fPIC -U_FORTIFY_SOURCE -xc++ - -o " + path).c_str(), "w");
  fprintf(compiler, "#include \"%s\"\nnamespace cuda {\n%s}\n", getenv("MOCK_CUDA_SHIM"), program->c_str());
  fputs("extern \"C\" void enter_run(const Word *words) { shim::call(cuda::run, words); }\n"
        "template <class... A> static int count(void (*)(A...)) { return sizeof...(A); }\n"
        "extern \"C\" { int arguments = count(cuda::run); }\n", compiler);
  *program = path;
  return pclose(compiler) ? COMPILATION_FAILED : SUCCESS;
}

int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0, SUCCESS; }
int nvrtcGetProgramLogSize(void *, size_t *size) { return *size = 1, SUCCESS; }
int nvrtcGetProgramLog(void *, char *log) { return *log = 0, SUCCESS; }
int nvrtcGetCUBINSize(std::string *program, size_t *size) { return *size = program->size() + 1, SUCCESS; }
int nvrtcGetCUBIN(std::string *program, char *cubin) { return strcpy(cubin, program->c_str()), SUCCESS; }
int nvrtcDestroyProgram(std::string **program) { return delete *program, SUCCESS; }

int cuDriverGetVersion(int *version) { return *version = 13000, SUCCESS; }
int cuGetErrorString(int, const char **text) { return *text = "failure", SUCCESS; }
int cuInit(unsigned) { return is_initialised = true, SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { return REQUIRE(is_initialised), *device = ordinal, SUCCESS; }
int cuDeviceGetName(char *name, int, int) { return strcpy(name, "Mock GPU"), SUCCESS; }
int cuDevicePrimaryCtxRetain(void **context, int) { return *context = &primary, SUCCESS; }
int cuCtxGetCurrent(void **context) { return *context = current, SUCCESS; }
int cuCtxSetCurrent(void *context) { return current = context, SUCCESS; }
int cuStreamSynchronize(void *) { ENTER; return SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute, int) {
  // Threads, shared bytes, warp, multiprocessors, and the compute capability.
  *value = std::map<int, int>{{1, 1024}, {8, 48 << 10}, {10, 32}, {16, 4}, {75, 9}, {76, 0}}.at(attribute);
  return SUCCESS;
}

int cuModuleLoadData(void **module, const char *path) { ENTER; return !(*module = dlopen(path, RTLD_NOW)); }
int cuModuleUnload(void *module) { ENTER; return dlclose(module); }

int cuModuleGetFunction(Kernel **kernel, void *module, const char *name) {
  ENTER;
  void *entry = dlsym(module, (std::string("enter_") + name).c_str());
  *kernel = new Kernel{(decltype(Kernel::launch))dlsym(module, "launch"), entry, *(int *)dlsym(module, "arguments")};
  return !entry;
}

int cuMemAlloc_v2(Word *start, size_t bytes) {
  ENTER;
  REQUIRE(bytes > 0);
  if (bytes > MEMORY) return OUT_OF_MEMORY;
  *start = (Word)memset(aligned_alloc(256, (bytes + 255) & ~255ull), 0xff, bytes);
  return allocations[*start] = bytes, SUCCESS;
}

int cuMemFree_v2(Word start) { ENTER; return free(memory(start, 1)), allocations.erase(start), SUCCESS; }
int cuMemcpyHtoD_v2(Word to, void *from, size_t n) { ENTER; return memcpy(memory(to, n), from, n), SUCCESS; }
int cuMemcpyDtoH_v2(void *to, Word from, size_t n) { ENTER; return memcpy(to, memory(from, n), n), SUCCESS; }

int cuMemcpyDtoDAsync_v2(Word to, Word from, size_t n, void *) {
  ENTER;
  return memcpy(memory(to, n), memory(from, n), n), SUCCESS;
}

int cuLaunchKernel(Kernel *kernel, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k,
                   unsigned shared, void *, void **arguments, void **extra) {
  ENTER;
  return run(prepare({kernel, {x, y, z}, {i, j, k}, shared, arguments, extra}));
}

int cuGraphCreate(Graph **graph, unsigned) { ENTER; return *graph = new Graph, SUCCESS; }
int cuGraphDestroy(Graph *graph) { ENTER; return delete graph, SUCCESS; }
int cuGraphInstantiateWithFlags(Graph **instance, Graph *graph, Word) { ENTER; return *instance = new Graph(*graph), SUCCESS; }
int cuGraphExecDestroy(Graph *instance) { ENTER; return delete instance, SUCCESS; }

// A node is known by its number, from one. Each must wait for the last.
int cuGraphAddKernelNode_v2(size_t *node, Graph *graph, const size_t *after, size_t count, const Parameters *p) {
  ENTER;
  REQUIRE(graph->empty() ? count == 0 : count == 1 && *after == graph->size());
  graph->push_back(prepare(*p));
  return *node = graph->size(), SUCCESS;
}

int cuGraphLaunch(Graph *instance, void *) {
  ENTER;
  for (const Launch &launch : *instance) run(launch);
  return SUCCESS;
}

int cuEventCreate(timespec **event, unsigned) { ENTER; return *event = new timespec(), SUCCESS; }
int cuEventRecord(timespec *event, void *) { ENTER; return clock_gettime(CLOCK_MONOTONIC, event); }
int cuEventDestroy_v2(timespec *event) { ENTER; return delete event, SUCCESS; }

int cuEventElapsedTime_v2(float *milliseconds, timespec *start, timespec *end) {
  REQUIRE(start->tv_sec && end->tv_sec);
  return *milliseconds = (end->tv_sec - start->tv_sec) * 1e3 + (end->tv_nsec - start->tv_nsec) / 1e6, SUCCESS;
}
}
