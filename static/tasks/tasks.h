// What a host file needs of the tasks.
#pragma once

#include "runtime/abi.h"
#include "tasks/abi.h"

namespace ait {
extern const ait_task_api kTaskApi;
}
