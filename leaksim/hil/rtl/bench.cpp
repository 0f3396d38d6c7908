// Replays scripts on a Verilated core and counts toggles. script.py and bench.py describe both files.
// It knows nothing of scenarios: the emulator says what the harness did, and which path the firmware took.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <vector>

#include "Vbench.h"
#include "layout.h"

namespace {

enum Place : uint32_t { FIRMWARE, STUB, STUB_BODY, DRIVER };
enum Verb : uint32_t { NOTHING, SET_REGISTER, STORE, CHECK_REGISTER, CHECK_MEMORY, GATE };
enum Cause : uint32_t { OTHER_PATH = 1, STALLED, UNMAPPED, WRONG_REGISTER, WRONG_MEMORY, TOO_WIDE };

struct Step { uint32_t place, address, actions; };
struct Action { uint32_t verb, size, target, value; };
struct Failure { uint32_t cause, address, target, expected, found; };

constexpr uint32_t NOP = 0x13, JUMP_TO_RA = 0x8067, RA = 1;
constexpr uint32_t RUNWAY = 16;  // bytes of no-ops, which clear the pipeline before the firmware starts
constexpr int DRAINING_STEPS = 4, PATIENCE = 4096, OUTSIDE = -1;

template <class T> std::vector<T> take(size_t count) {
    std::vector<T> items(count);
    if (std::fread(items.data(), sizeof(T), count, stdin) != count) std::exit(2);
    return items;
}

uint32_t take_word() { return take<uint32_t>(1)[0]; }

template <class T> void give(const T* items, size_t count) {
    if (std::fwrite(items, sizeof(T), count, stdout) != count) std::exit(2);
}

class Memory {
public:
    void map(uint32_t address, uint32_t size, std::vector<uint32_t> words) {
        words.resize(size / 4);
        regions.push_back({address, std::move(words)});
    }

    uint32_t* find(uint32_t address) {
        for (auto& region : regions)
            if ((address - region.address) / 4 < region.words.size())
                return &region.words[(address - region.address) / 4];
        return nullptr;
    }

    // Returns how many bits changed.
    int write(uint32_t* word, uint32_t value, uint32_t mask) {
        undo.push_back({word, *word});
        uint32_t changed = (*word ^ value) & mask;
        *word ^= changed;
        return __builtin_popcount(changed);
    }

    uint32_t load(uint32_t address, uint32_t size) {
        uint32_t value = 0;
        for (uint32_t n = 0; n < size; n++)
            if (uint32_t* word = find(address + n)) value |= (*word >> (address + n) % 4 * 8 & 0xFF) << 8 * n;
        return value;
    }

    void store(uint32_t address, uint32_t size, uint32_t value) {
        for (uint32_t n = 0; n < size; n++) {
            uint32_t shift = (address + n) % 4 * 8;
            if (uint32_t* word = find(address + n)) write(word, value >> 8 * n << shift, 0xFFu << shift);
        }
    }

    void restore() {
        for (; !undo.empty(); undo.pop_back()) *undo.back().first = undo.back().second;
    }

private:
    struct Region { uint32_t address; std::vector<uint32_t> words; };
    std::vector<Region> regions;
    std::vector<std::pair<uint32_t*, uint32_t>> undo;
};

struct Cycle {
    size_t visit;
    std::array<uint32_t, STAGES> addresses;
    std::array<uint16_t, GROUPS> toggles;
};

// An instruction that the core began, and its number in the window.
struct Visit { uint32_t address; int32_t step; };

// Each trace gets a new core, as a reset leaves data in many flip-flops.
class Trace {
public:
    Trace(VerilatedContext& context, Memory& memory) : core(&context), memory(memory) {
        core.reset = 0;
        core.eval();
        core.reset = 1;
        for (int n = 0; n < RESET_CYCLES; n++) clock();
        core.reset = 0;
        if (core.too_wide) throw Failure{TOO_WIDE};
    }

    void run(const std::vector<Step>& steps, const Action* action) {
        bool running = false;
        for (const Step& step : steps) {
            if (step.place == DRIVER) {
                if (running) drain();
                running = false;
            } else if (step.place != STUB_BODY) {
                running ? advance() : launch(step.address);
                running = true;
                if (here() != step.address) throw Failure{OTHER_PATH, last, 0, step.address, here()};
                last = step.address;
            }
            for (uint32_t n = 0; n < step.actions; n++) perform(*action++);
            if (step.place == FIRMWARE && open) visits.back().step = recorded++;
        }
    }

    // Appends the cycles of the window. Toggles that belong to the harness are left out.
    uint32_t report(std::vector<uint32_t>& stages, std::vector<uint16_t>& toggles) {
        std::vector<std::array<int32_t, STAGES>> steps(cycles.size());
        uint32_t kept = 0;
        for (size_t n = 0; n < cycles.size(); n++) {
            Cycle& cycle = cycles[n];
            bool wanted = false;
            for (size_t stage = 0; stage < STAGES; stage++) {
                steps[n][stage] = step_in(cycle, stage);
                wanted |= steps[n][stage] != OUTSIDE;
            }
            for (size_t group = 0; group < GROUPS; group++) {
                bool inside = n >= DELAY[group] && steps[n - DELAY[group]][STAGE[group]] != OUTSIDE;
                if (!inside) cycle.toggles[group] = 0;
                wanted |= inside;
            }
            if (!wanted) continue;
            kept++;
            for (size_t stage = 0; stage < STAGES; stage++) {
                stages.push_back(steps[n][stage] == OUTSIDE ? 0 : cycle.addresses[stage]);
                stages.push_back(steps[n][stage]);
            }
            toggles.insert(toggles.end(), cycle.toggles.begin(), cycle.toggles.end());
        }
        return kept;
    }

private:
    Vbench core;
    Memory& memory;
    std::array<uint32_t, 32> registers{};
    std::array<uint64_t, PROBES> before{};
    std::vector<Cycle> cycles;
    std::vector<Visit> visits{{0, OUTSIDE}};
    enum { JUMPING, LANDED, RUNNING } fetching = JUMPING;
    uint32_t runway = 0, last = 0;
    int32_t recorded = 0;
    bool open = false;

    uint32_t here() const { return core.stages[0]; }

    // An instruction that never runs counts with the one that does, which is the branch before it.
    int32_t step_in(const Cycle& cycle, size_t stage) const {
        for (int distance : {0, 1, -1, 2, -2, 3, -3}) {
            size_t visit = cycle.visit + distance;
            if (stage && visit < visits.size() && visits[visit].address == cycle.addresses[stage])
                return visits[visit].step;
        }
        return visits[cycle.visit].step;
    }

    void perform(const Action& action) {
        uint32_t found = action.value;
        switch (action.verb) {
        case SET_REGISTER: place(action.target, registers[action.target] = action.value); break;
        case STORE: memory.store(action.target, action.size, action.value); break;
        case CHECK_REGISTER: found = registers[action.target]; break;
        case CHECK_MEMORY: found = memory.load(action.target, action.size); break;
        case GATE: open = action.value != 0; break;
        }
        if (found != action.value) {
            Cause cause = action.verb == CHECK_REGISTER ? WRONG_REGISTER : WRONG_MEMORY;
            throw Failure{cause, last, action.target, action.value, found};
        }
    }

    void place(uint32_t number, uint32_t value) {
        core.place |= 1u << number;
        core.placed[number] = value;
    }

    // The core jumps onto no-ops just below the entry, and gets its registers while it runs them.
    void launch(uint32_t entry) {
        runway = entry - RUNWAY;
        fetching = JUMPING;
        core.place = 0;
        place(RA, runway);
        for (int n = 0; n == 0 || here() - runway >= RUNWAY; n++) {
            if (n == PATIENCE) throw Failure{STALLED, last};
            advance();
        }
        for (uint32_t number = 1; number < registers.size(); number++) place(number, registers[number]);
        for (uint32_t n = 0; n < RUNWAY && here() - runway < RUNWAY; n++) advance();
        fetching = RUNNING;
    }

    // The driver's memory holds no-ops.
    void drain() {
        for (int n = 0; n < DRAINING_STEPS; n++) advance();
        for (uint32_t number = 1; number < registers.size(); number++) registers[number] = core.registers[number];
    }

    void advance() {
        for (int n = 0; n < PATIENCE; n++) {
            tick();
            if (core.starts) return visits.push_back({here(), OUTSIDE});
        }
        throw Failure{STALLED, last};
    }

    uint32_t fetch(uint32_t address) {
        const uint32_t* stored = memory.find(address);
        uint32_t word = stored ? *stored : 0;
        if (fetching == RUNNING) return word;
        for (uint32_t n = 0; n < 4; n++) {
            uint32_t offset = address + n - runway;
            if (offset >= RUNWAY) continue;
            word = (word & ~(0xFFu << 8 * n)) | (NOP >> offset % 4 * 8 & 0xFF) << 8 * n;
            fetching = LANDED;
        }
        return fetching == LANDED ? word : JUMP_TO_RA;
    }

    // Returns how many bits of memory changed.
    int serve() {
        if (core.fetch) core.next_fetched = fetch(core.fetch_address & ~3u);
        if (!core.load && !core.store) return 0;
        uint32_t* word = memory.find(core.data_address & ~3u);
        if (!word) throw Failure{UNMAPPED, last, core.data_address};
        if (core.load) core.next_loaded = *word;
        uint32_t mask = 0;
        for (int n = 0; n < 4; n++) mask |= (core.store >> n & 1) * (0xFFu << 8 * n);
        return mask ? memory.write(word, core.stored, mask) : 0;
    }

    void tick() {
        Cycle cycle{visits.size() - 1};
        for (size_t stage = 0; stage < STAGES; stage++) cycle.addresses[stage] = core.stages[stage];
        for (size_t probe = 0; probe < PROBES; probe++) {
            uint64_t changed = core.probes[probe] ^ before[probe];
            if (changed) cycle.toggles[GROUP[probe]] += __builtin_popcountll(changed);
            before[probe] ^= changed;
        }
        cycle.toggles[GROUPS - 1] = serve();
        // Long stretches outside the window are not kept, but for what the next instruction may claim.
        if (!open && cycles.size() >= kept_cycles + 2 * PATIENCE)
            cycles.erase(cycles.begin() + kept_cycles + MARGIN, cycles.end() - MARGIN);
        cycles.push_back(cycle);
        if (open) kept_cycles = cycles.size();
        clock();
        core.place = 0;
    }

    void clock() {
        core.clock = 0;
        core.eval();
        core.clock = 1;
        core.eval();
    }

    static constexpr size_t MARGIN = 256;
    size_t kept_cycles = 0;
};

}  // namespace

int main() {
    VerilatedContext context;
    context.threads(1);
    Memory memory;
    for (uint32_t regions = take_word(); regions--;) {
        auto head = take<uint32_t>(3);
        memory.map(head[0], head[1], take<uint32_t>(head[2]));
    }
    std::vector<uint32_t> lengths, stages;
    std::vector<uint16_t> toggles;
    Failure failure{};
    try {
        for (uint32_t scripts = take_word(); scripts--;) {
            auto head = take<uint32_t>(3);
            auto steps = take<Step>(head[0]);
            for (uint32_t n = 0; n < head[2]; n++) {
                auto actions = take<Action>(head[1]);
                auto trace = std::make_unique<Trace>(context, memory);
                trace->run(steps, actions.data());
                lengths.push_back(trace->report(stages, toggles));
                memory.restore();
            }
        }
    } catch (const Failure& caught) {
        failure = caught;
    }
    give(&failure, 1);
    give(lengths.data(), lengths.size());
    give(stages.data(), stages.size());
    give(toggles.data(), toggles.size());
}
