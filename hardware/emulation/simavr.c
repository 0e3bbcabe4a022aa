/* An AVR under simavr, with the sensors and motors of a board on its pins. */
#include <simavr/avr_eeprom.h>
#include <simavr/avr_extint.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>

#include "emulator.h"

/* Addresses in data space, from the data sheets. */
enum { PORTA = 0x22, DDRB = 0x24, PORTB, PORTC = 0x28, PIND, PORTD = 0x2B, DDRE = 0x2D, EECR = 0x3F, EEDR };
enum { MCUSR = 0x54, ADCL = 0x78, ADCH, ADCSRB = 0x7B, ADMUX, TCCR1A = 0x80, OCR1A = 0x88, OCR1B = 0x8A };
enum { TCCR3A = 0x90, TCCR4A = 0xA0, DDRH = 0x101, PINJ = 0x103, PORTJ = 0x105 };
#define DARK_COUNT 1023
#define EEPROM_WRITE_US 3400 /* simavr does not model this delay */

typedef struct {
    Emulator emulator;
    avr_t *avr;
    avr_cycle_count_t target_cycle;
    avr_io_write_t write_eecr; /* simavr's own handler, and its argument */
    void *eeprom;
    int is_elisa3;
    int can_receive; /* whether the UART's input queue has space */
    int pixel_index; /* of the line camera's shift register */
} Board;

static int read_bit(const Board *board, int address, int bit_index) {
    return board->avr->data[address] >> bit_index & 1;
}

static int read_word(const Board *board, int address) {
    return board->avr->data[address] | board->avr->data[address + 1] << 8;
}

/* Returns the count on a reference board's ADC `channel`: 0 to 4 are infrared, 5 the camera and 6 the battery. */
static int get_reference_adc_count(const Board *board, int channel) {
    const Emulator *emulator = &board->emulator;
    if (channel < 5) return DARK_COUNT - read_bit(board, PORTD, 4) * emulator->channels[channel];
    if (channel == 5) return board->pixel_index < 128 ? emulator->channels[5 + board->pixel_index * 6 / 128] : 0;
    return channel == 6 ? emulator->battery_mv * 1023 / 10000 : 0;
}

/* Returns the count on an Elisa-3's ADC `channel`: 0 to 7 are infrared, and 8 to 11 the ground. A switch connects
 * the battery to channel 7. The ground emitters are active high only on revision 3.0. */
static int get_elisa3_adc_count(const Board *board, int channel) {
    const Emulator *emulator = &board->emulator;
    int radio_address = emulator->storage[4094] | emulator->storage[4095] << 8;
    int emitter_on_level = radio_address <= 3203 && radio_address != 3200;
    if (channel == 7 && read_bit(board, PORTC, 6)) return emulator->battery_mv * 934 / 4200;
    if (channel < 8) return DARK_COUNT - read_bit(board, PORTA, channel) * emulator->channels[channel];
    if (channel >= 12) return 0;
    return DARK_COUNT - (read_bit(board, PORTJ, channel - 8) == emitter_on_level) * emulator->channels[channel];
}

/* Handles a read of ADCL or ADCH, since simavr's own ADC has only eight channels. */
static uint8_t read_adc(avr_t *avr, avr_io_addr_t address, void *data) {
    Board *board = data;
    int channel = (avr->data[ADMUX] & 7) | (avr->data[ADCSRB] & 8);
    int count = board->is_elisa3 ? get_elisa3_adc_count(board, channel) : get_reference_adc_count(board, channel);
    count = count < 0 ? 0 : count > 1023 ? 1023 : count;
    return (uint8_t)(address == ADCL ? count : count >> 8);
}

/* Handles a read of the button's input port. The button is active low. */
static uint8_t read_button(avr_t *avr, avr_io_addr_t address, void *data) {
    return ((Board *)data)->emulator.button ? (uint8_t) ~(address == PINJ ? 1 << 5 : 1 << 2) : 0xFF;
}

/* Wraps simavr's handler of EECR, to add power failures and the write delay. Bit 1 starts a write. */
static void write_eecr(avr_t *avr, avr_io_addr_t address, uint8_t value, void *data) {
    Board *board = data;
    if (value & 2) avr->data[EEDR] = apply_power_failure(&board->emulator, avr->data[EEDR]);
    board->write_eecr(avr, address, value, board->eeprom);
    if (value & 2) avr->cycle += (avr_cycle_count_t)avr->frequency * EEPROM_WRITE_US / 1000000;
}

/* Advances the line camera on a rising clock edge, or restarts it if its start pin is high. */
static void on_camera_clock(avr_irq_t *irq, uint32_t is_high, void *data) {
    Board *board = data;
    if (is_high && !irq->value) board->pixel_index = read_bit(board, PORTD, 7) ? 0 : board->pixel_index + 1;
}

static void on_uart_output(avr_irq_t *irq, uint32_t byte, void *data) { emit_byte(data, (uint8_t)byte); }
static void on_uart_xon(avr_irq_t *irq, uint32_t value, void *data) { ((Board *)data)->can_receive = 1; }
static void on_uart_xoff(avr_irq_t *irq, uint32_t value, void *data) { ((Board *)data)->can_receive = !value; }
static void skip_sleep(avr_t *avr, avr_cycle_count_t cycles) {}
static void discard_log(avr_t *avr, const int level, const char *format, va_list arguments) {}

static avr_irq_t *get_uart_irq(Board *board, int line) {
    return avr_io_getirq(board->avr, AVR_IOCTL_UART_GETIRQ('0'), line);
}

static void set_read_hook(Board *board, int address, avr_io_read_t read) {
    board->avr->io[AVR_DATA_TO_IO(address)].r.c = read;
    board->avr->io[AVR_DATA_TO_IO(address)].r.param = board;
}

Emulator *emulator_create(const char *name, const uint8_t *image, int32_t length, int32_t entry_address) {
    Board *board = calloc(1, sizeof *board);
    board->is_elisa3 = !strcmp(name, "elisa3");
    avr_global_logger_set(discard_log);
    avr_t *avr = board->avr = avr_make_mcu_by_name(board->is_elisa3 ? "atmega2560" : "atmega328p");
    avr_init(avr);
    avr->frequency = board->is_elisa3 ? 8000000 : 16000000;
    avr->sleep = skip_sleep;
    avr->codeend = avr->flashend;
    avr->reset_pc = (avr_flashaddr_t)entry_address;
    int32_t size = board->emulator.flash_length = (int32_t)avr->flashend + 1;
    board->emulator.flash = memcpy(avr->flash, image, (size_t)(length < size ? length : size));
    avr_eeprom_desc_t eeprom = {.size = avr->e2end + 1};
    avr_ioctl(avr, AVR_IOCTL_EEPROM_GET, &eeprom);
    board->emulator.storage = eeprom.ee;
    board->emulator.storage_length = (int32_t)eeprom.size;
    board->write_eecr = avr->io[AVR_DATA_TO_IO(EECR)].w.c;
    board->eeprom = avr->io[AVR_DATA_TO_IO(EECR)].w.param;
    avr->io[AVR_DATA_TO_IO(EECR)].w.c = write_eecr;
    avr->io[AVR_DATA_TO_IO(EECR)].w.param = board;
    set_read_hook(board, ADCL, read_adc);
    set_read_hook(board, ADCH, read_adc);
    set_read_hook(board, board->is_elisa3 ? PINJ : PIND, read_button);
    if (!board->is_elisa3)
        avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), 0), on_camera_clock, board);
    avr_irq_register_notify(get_uart_irq(board, UART_IRQ_OUTPUT), on_uart_output, board);
    avr_irq_register_notify(get_uart_irq(board, UART_IRQ_OUT_XON), on_uart_xon, board);
    avr_irq_register_notify(get_uart_irq(board, UART_IRQ_OUT_XOFF), on_uart_xoff, board);
    return &board->emulator;
}

void emulator_reset(Emulator *emulator) {
    Board *board = (Board *)emulator;
    uint32_t flags = 0; /* with its default flags, the UART sleeps in real time and prints */
    board->can_receive = 0;
    avr_reset(board->avr);
    board->avr->data[MCUSR] = 2; /* an external reset, after which a bootloader listens */
    avr_ioctl(board->avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    for (uint8_t line = 0; line < (board->is_elisa3 ? 8 : 2); line++)
        avr_extint_set_strict_lvl_trig(board->avr, line, 0);
    board->target_cycle = board->avr->cycle;
    emulator->wheels[0] = emulator->wheels[1] = 0;
}

/* Returns the duty on `pin`, or 0 unless it is an output and its timer's compare unit is connected to it. */
static int get_pwm_duty(const Board *board, int timer_control, int output_index, int direction_register, int pin) {
    return read_bit(board, timer_control, 7 - 2 * output_index) * read_bit(board, direction_register, pin) *
           read_word(board, timer_control + 8 + 2 * output_index);
}

void emulator_advance(Emulator *emulator, int32_t microseconds) {
    Board *board = (Board *)emulator;
    avr_t *avr = board->avr;
    int32_t delivered_count = 0;
    board->target_cycle += (avr_cycle_count_t)microseconds * (avr->frequency / 1000000);
    while (avr->cycle < board->target_cycle && !emulator->halted) {
        if (delivered_count < emulator->input_length && board->can_receive)
            avr_raise_irq(get_uart_irq(board, UART_IRQ_INPUT), emulator->input[delivered_count++]);
        int state = avr_run(avr);
        if (state == cpu_Done || state == cpu_Crashed) emulator->halted = 1;
    }
    consume_input(emulator, delivered_count);
    for (int side = 0; side < 2; side++) {
        int timer_control = side ? TCCR3A : TCCR4A;
        int direction_register = side ? DDRE : DDRH;
        emulator->wheels[side] = (int16_t)(board->is_elisa3
            ? get_pwm_duty(board, timer_control, 0, direction_register, 3) -
                  get_pwm_duty(board, timer_control, 1, direction_register, 4)
            : get_pwm_duty(board, TCCR1A, side, DDRB, 1 + side) * (read_bit(board, PORTB, 3 + side) ? -1 : 1));
    }
}

/* Sets the program counter to the byte `address`. */
void emulator_jump(Emulator *emulator, int32_t address) {
    avr_t *avr = ((Board *)emulator)->avr;
    avr->pc = (avr_flashaddr_t)address;
    avr->state = cpu_Running;
}

void emulator_destroy(Emulator *emulator) {
    avr_terminate(((Board *)emulator)->avr);
    free(((Board *)emulator)->avr);
    free(emulator);
}
