/* The firmware's portable core, compiled for the host. It emulates either board, faster than simavr. */
#include "core.h"
#include "emulator.h"

typedef struct {
    Emulator emulator;
    Robot robot;
    int64_t uptime_us;
    int64_t tick_count; /* the milliseconds for which robot_tick was called */
    int is_elisa3;
    uint8_t eeprom[4096];
} HostEmulator;

static Emulator *get_emulator(Robot *robot) {
    return (Emulator *)((char *)robot - __builtin_offsetof(HostEmulator, robot));
}

void board_send_byte(Robot *robot, uint8_t byte) { emit_byte(get_emulator(robot), byte); }

void board_set_wheels(Robot *robot, int16_t left, int16_t right) {
    get_emulator(robot)->wheels[0] = left;
    get_emulator(robot)->wheels[1] = right;
}

uint8_t board_read_eeprom(Robot *robot, uint16_t address) { return get_emulator(robot)->storage[address]; }

void board_write_eeprom(Robot *robot, uint16_t address, uint8_t byte) {
    Emulator *emulator = get_emulator(robot);
    if (!emulator->halted && emulator->storage[address] != byte)
        emulator->storage[address] = apply_power_failure(emulator, byte);
}

Emulator *emulator_create(const char *board, const uint8_t *image, int32_t length, int32_t entry_address) {
    HostEmulator *host = calloc(1, sizeof *host);
    host->is_elisa3 = !strcmp(board, "elisa3");
    host->emulator.storage = memset(host->eeprom, 0xFF, sizeof host->eeprom);
    host->emulator.storage_length = host->is_elisa3 ? 4096 : 1024;
    return &host->emulator;
}

void emulator_reset(Emulator *emulator) {
    HostEmulator *host = (HostEmulator *)emulator;
    host->uptime_us = host->tick_count = 0;
    host->robot = host->is_elisa3 ? (Robot){.board = ELISA3_BOARD, .channel_count = 12, .low_battery_mv = 3507}
                                  : (Robot){.board = REFERENCE_BOARD, .channel_count = 11, .low_battery_mv = 6800};
    host->robot.eeprom_bytes = (uint16_t)emulator->storage_length;
    robot_boot(&host->robot);
}

void emulator_advance(Emulator *emulator, int32_t microseconds) {
    HostEmulator *host = (HostEmulator *)emulator;
    Robot *robot = &host->robot;
    memcpy(robot->channels, emulator->channels, sizeof robot->channels);
    robot->battery_mv = (uint16_t)emulator->battery_mv;
    robot->button = emulator->button;
    for (int32_t index = 0; index < emulator->input_length && !emulator->halted; index++)
        robot_receive_byte(robot, emulator->input[index]);
    emulator->input_length = 0;
    host->uptime_us += microseconds;
    while (host->tick_count < host->uptime_us / 1000 && !emulator->halted)
        robot_tick(robot, (uint16_t)++host->tick_count);
}

void emulator_destroy(Emulator *emulator) { free(emulator); }
