// What a handler calls and launches, with the shapes, while this thread replays it.
#pragma once

#include <string>

#include "extent.h"

namespace imitation {

// Null outside a replay. It gets a line for each call: "name;part,rows,columns,entry bytes;...".
inline thread_local std::string* replay_log = nullptr;

inline void LogCall(const std::string& name) {
  if (replay_log) *replay_log += "\n" + name;
}

// These two add to the latest call.
inline void LogExtents(const Extents& extents) {
  if (!replay_log) return;
  for (const Extent& extent : extents) {
    *replay_log += std::string(";") + extent.name + "," + std::to_string(extent.rows) + "," +
                   std::to_string(extent.cols) + "," + std::to_string(extent.entry_bytes);
  }
}

inline void LogLaunch(int64_t blocks, const Extents& extents) {
  if (replay_log) *replay_log += ";grid," + std::to_string(blocks) + ",1,0";
  LogExtents(extents);
}

}  // namespace imitation
