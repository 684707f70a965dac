/* The CUDA functions that need a body for ONNX Runtime's provider to run with no GPU. Kernels do nothing.
   stand_in.py makes every other function return success. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <driver_types.h>

#define MEMORY (1UL << 38)
#define NOT_IN_CAPTURE if (capturing) return cudaErrorStreamCaptureUnsupported

long captures, replays, downloaded; /* for the tests to read */
static char *memory;
static size_t used;
static int capturing, device;

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
static int on_device(const void *at) { return memory && (char *)at >= memory && (char *)at < memory + MEMORY; }

const char *cudaGetErrorString(int status) { return status == cudaErrorNoDevice ? "no device is detected" : "failed"; }
const char *cudaGetErrorName(int status) { return cudaGetErrorString(status); }
int cudaGetDeviceCount(int *count) { return (*count = setting("STAND_IN_GPUS", 2)) ? 0 : cudaErrorNoDevice; }
int cudaSetDevice(int index) { device = index; return 0; }
int cudaThreadExchangeStreamCaptureMode(int *mode) { return 0; }
int cudaGetDevice(int *index) { *index = device; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
int cudaDriverGetVersion(int *version) { *version = 13000; return 0; }
int cudaMemGetInfo(size_t *left, size_t *all) { *left = *all = 40UL << 30; return 0; }

int cudaGetDeviceProperties(struct cudaDeviceProp *p, int index) {
  int capability = setting("STAND_IN_CAPABILITY", 80);
  *p = (struct cudaDeviceProp){
      .name = "stand-in", .major = capability / 10, .minor = capability % 10, .totalGlobalMem = 40UL << 30,
      .multiProcessorCount = 108, .warpSize = 32, .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
      .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {2147483647, 65535, 65535}, .regsPerBlock = 65536,
      .sharedMemPerBlock = 49152, .sharedMemPerBlockOptin = 166912, .sharedMemPerMultiprocessor = 167936};
  return 0;
}

int cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int index) {
  struct cudaDeviceProp p;
  cudaGetDeviceProperties(&p, index);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = p.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = p.minor; break;
    case cudaDevAttrMultiProcessorCount: *value = p.multiProcessorCount; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = p.sharedMemPerBlock; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = p.sharedMemPerBlockOptin; break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = p.sharedMemPerMultiprocessor; break;
    case cudaDevAttrWarpSize: *value = p.warpSize; break;
    default: *value = 1024;
  }
  return 0;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 2; return 0; }
int cudaFuncGetAttributes(struct cudaFuncAttributes *a) {
  *a = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .ptxVersion = 80, .binaryVersion = 80};
  return 0;
}

int cudaMalloc(void **at, size_t size) {
  NOT_IN_CAPTURE;
  if (!memory) memory = mmap(0, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  *at = memory + used;
  used += (size + 511) / 256 * 256;
  return 0;
}
int cudaFree(void *at) { NOT_IN_CAPTURE; return 0; }
int cudaMallocHost(void **at, size_t size) { return posix_memalign(at, 256, size); }
int cudaHostAlloc(void **at, size_t size) { return cudaMallocHost(at, size); }
int cudaFreeHost(void *at) { free(at); return 0; }
int cudaMemsetAsync(void *at, int value, size_t size) { memset(at, value, size); return 0; }
int cudaMemset(void *at, int value, size_t size) { NOT_IN_CAPTURE; return cudaMemsetAsync(at, value, size); }

int cudaMemcpyAsync(void *to, const void *from, size_t size) {
  if (!on_device(to) && on_device(from)) {
    NOT_IN_CAPTURE; /* a replay would not bring the host a new value */
    downloaded += size;
  }
  memmove(to, from, size);
  return 0;
}
int cudaMemcpy(void *to, const void *from, size_t size) { NOT_IN_CAPTURE; return cudaMemcpyAsync(to, from, size); }
int cudaMemcpy2DAsync(char *to, size_t pitch, const char *from, size_t from_pitch, size_t width, size_t rows) {
  if (width > pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
  for (size_t row = 0; row < rows; row++) cudaMemcpyAsync(to + row * pitch, from + row * from_pitch, width);
  return 0;
}
int cudaMemcpy2D(char *to, size_t pitch, const char *from, size_t from_pitch, size_t width, size_t rows) {
  NOT_IN_CAPTURE;
  return cudaMemcpy2DAsync(to, pitch, from, from_pitch, width, rows);
}
int cudaMemcpyFromSymbol(void *to, const void *symbol, size_t size) { memset(to, 0, size); return 0; }

static int handle(void **made) { *made = malloc(1); return 0; }
int cudaStreamCreate(void **made) { return handle(made); }
int cudaStreamCreateWithFlags(void **made) { return handle(made); }
int cudaEventCreate(void **made) { return handle(made); }
int cudaEventCreateWithFlags(void **made) { return handle(made); }
int cudaGraphInstantiate(void **made) { return handle(made); }

int cudaDeviceSynchronize(void) { NOT_IN_CAPTURE; return 0; }
int cudaStreamSynchronize(void) { NOT_IN_CAPTURE; return 0; }
int cudaStreamBeginCapture(void) { capturing = 1; captures++; return 0; }
int cudaStreamEndCapture(void *stream, void **graph) { capturing = 0; return handle(graph); }
int cudaStreamIsCapturing(void *stream, enum cudaStreamCaptureStatus *status) { *status = capturing; return 0; }
int cudaGraphLaunch(void) { replays++; return 0; }
int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return 0; }
