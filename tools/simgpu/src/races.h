// Finds two threads of one launch that use the same byte, one of them writing, with nothing to
// order them. Order comes from a barrier within a block, from any warp-level sync within a warp,
// and from __threadfence followed by an atomic between blocks.
#pragma once
#include <unordered_map>
#include <vector>

#include "device.h"

struct Touch {  // the last uses of one byte, each as span * 32 + lane; 0: none
  u32 write, read;
};

class Races {
 public:
  // CuPy's own partition kernels count on a warp running in lockstep, which its users cannot mend.
  explicit Races(const std::string& kernel)
      : lockstep(kernel == "partition_kernel" || kernel == "partition_merge_kernel" ||
                 kernel == "argpartition_kernel" || kernel == "argpartition_merge_kernel") {}

  void switch_to(u64 block, u32 barriers, int warp) {
    if (block != now.block) fenced = 0;
    now = {block, barriers, warp, now.warp_syncs}, spans.push_back(now);
  }
  void warp_sync() { now.warp_syncs++, spans.push_back(now); }
  void fence() { fenced = spans.size(), spans.push_back(now); }
  void signal() { published[now.block] = {fenced, spans.size()}, spans.push_back(now); }

  // Two writes are no race if they agree, or are to global memory: a scatter lets either win.
  void check(Touch* touches, u64 size, int lane, bool writes, bool agrees, bool global) {
    u32 self = (spans.size() - 1) * 32 + lane;
    for (Touch* t = touches; t < touches + size; t++) {
      const char* missing =
          writes && (agrees || global) ? nullptr : missing_order(t->write, lane, true);
      const char* missing_after_read = missing_order(t->read, lane, false);
      if (writes && !missing) missing = missing_after_read;
      if (missing)
        throw Fault{719, std::string("race on ") + (global ? "global" : "shared") +
                             " memory between " + missing};
      if (writes)
        t->write = self;
      else if (!missing_after_read)
        t->read = self;  // else keep the read that a write would race with
    }
  }

 private:
  struct Span {  // a stretch of one warp's run that has no synchronisation in it
    u64 block;
    u32 barriers;
    int warp;
    u32 warp_syncs;
  };
  struct Published {  // other blocks may rely on a block's accesses in the spans before these
    u64 writes, reads;
  };
  bool lockstep;
  Span now{};
  std::vector<Span> spans{1};
  std::unordered_map<u64, Published> published;
  u64 fenced = 0;

  const char* missing_order(u32 earlier, int lane, bool wrote) {
    if (!earlier) return nullptr;
    const Span& then = spans[earlier / 32];
    if (then.block != now.block) {
      auto found = published.find(then.block);
      bool ordered = found != published.end() &&
                     earlier / 32 < (wrote ? found->second.writes : found->second.reads);
      return ordered ? nullptr : "blocks (no __threadfence and atomic orders them)";
    }
    if (then.barriers != now.barriers) return nullptr;
    if (then.warp != now.warp) return "warps (no __syncthreads orders them)";
    if (lockstep || earlier % 32 == (u32)lane || then.warp_syncs != now.warp_syncs) return nullptr;
    return "lanes of a warp (no __syncwarp orders them)";
  }
};
