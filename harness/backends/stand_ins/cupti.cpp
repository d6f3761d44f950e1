// CUPTI, through which torch's profiler hears of a GPU's work. It hears of none.
#include <cstddef>

#define RANKCHECK_IGNORE_CUPTI(name) \
  extern "C" int name() { return 0; }

RANKCHECK_IGNORE_CUPTI(cuptiActivityDisable)
RANKCHECK_IGNORE_CUPTI(cuptiActivityEnable)
RANKCHECK_IGNORE_CUPTI(cuptiActivityEnableCudaEventDeviceTimestamps)
RANKCHECK_IGNORE_CUPTI(cuptiActivityEnableDriverApi)
RANKCHECK_IGNORE_CUPTI(cuptiActivityEnableRuntimeApi)
RANKCHECK_IGNORE_CUPTI(cuptiActivityFlushAll)
RANKCHECK_IGNORE_CUPTI(cuptiActivityPopExternalCorrelationId)
RANKCHECK_IGNORE_CUPTI(cuptiActivityPushExternalCorrelationId)
RANKCHECK_IGNORE_CUPTI(cuptiActivityRegisterCallbacks)
RANKCHECK_IGNORE_CUPTI(cuptiActivityRegisterTimestampCallback)
RANKCHECK_IGNORE_CUPTI(cuptiActivitySetAttribute)
RANKCHECK_IGNORE_CUPTI(cuptiEnableCallback)
RANKCHECK_IGNORE_CUPTI(cuptiEnableDomain)
RANKCHECK_IGNORE_CUPTI(cuptiFinalize)
RANKCHECK_IGNORE_CUPTI(cuptiSubscribe)
RANKCHECK_IGNORE_CUPTI(cuptiUnsubscribe)

// NOLINTBEGIN(readability-identifier-naming): these are CUPTI's names.
extern "C" {

constexpr int kCuptiInvalidParameter = 1;
constexpr int kCuptiNoMoreRecords = 12;

int cuptiGetCallbackName() { return kCuptiInvalidParameter; }
int cuptiActivityGetNextRecord() { return kCuptiNoMoreRecords; }

int cuptiActivityGetNumDroppedRecords(void* /*context*/, unsigned /*stream*/, std::size_t* count) {
  *count = 0;
  return 0;
}

int cuptiGetResultString(int /*result*/, const char** text) {
  *text = "the virtual GPUs have no CUPTI";
  return 0;
}

int cuptiGetVersion(unsigned* version) {
  *version = 0;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
