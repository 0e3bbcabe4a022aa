/* The GCtronic Elisa-3. Pins and idle levels are those that its vendor's firmware uses. */
#include "avr.h"

#include <avr/eeprom.h>
#include <util/delay.h>

#define OSCILLATOR_TRIM ((const uint8_t *)4093)
#define RADIO_ADDRESS ((const uint16_t *)4094)
#define BATTERY_SWITCH _BV(PC6)
#define BUTTON _BV(PJ5)
#define GREEN_LED _BV(PB6) /* active low */
#define MAX_DUTY 511       /* the motors are not rated for more than 50% */
#define FULL_BATTERY_MV 4200UL
#define FULL_BATTERY_COUNT 934 /* the vendor's figure */
enum { PROXIMITY_COUNT = 8, GROUND_COUNT = 4, BATTERY_ADC = 7 };

void board_setup(Robot *robot) {
    uint8_t oscillator_trim = eeprom_read_byte(OSCILLATOR_TRIM);
    if (oscillator_trim != 0 && oscillator_trim != 0xFF) OSCCAL = oscillator_trim;
    uint16_t radio_address = eeprom_read_word(RADIO_ADDRESS); /* it identifies the board's revision */
    bool is_revision_3_0 = radio_address <= 3203 && radio_address != 3200;
    robot->board = ELISA3_BOARD;
    robot->channel_count = PROXIMITY_COUNT + GROUND_COUNT;
    robot->default_id = radio_address == 0xFFFF ? 0 : radio_address;
    robot->low_battery_mv = 3507; /* 780 counts, the vendor's threshold for an empty battery */
    MCUCR |= _BV(PUD);
    DDRA = 0xFF;
    PORTB = 0xE0;
    DDRB = 0xF7;
    PORTC = 0xB0;
    DDRC = 0xF0;
    DDRE = DDRH = _BV(3) | _BV(4);
    PORTJ = is_revision_3_0 ? 0 : 0x0F; /* the ground emitters are off */
    DDRJ = 0x0F;
    if (radio_address > 3203) { /* switch off the ring's LEDs */
        PORTG = _BV(PG3);
        PORTL = 0xF7;
    }
    DDRG = DDRL = 0xFF;
    /* 10-bit fast PWM at 122 Hz */
    TCCR3B = TCCR4B = _BV(WGM32) | _BV(CS31) | _BV(CS30);
}

/* Returns TCCRnA for a wheel's `command`. At most one side of the H-bridge is connected to the timer,
 * since even a duty of 0 gives a short pulse. */
static uint8_t get_timer_control(int16_t command) {
    return _BV(WGM31) | _BV(WGM30) | (command > 0 ? _BV(COM3A1) : command < 0 ? _BV(COM3B1) : 0);
}

void board_set_wheels(Robot *robot, int16_t left, int16_t right) {
    TCCR4A = get_timer_control(left);
    TCCR3A = get_timer_control(right);
    OCR4A = OCR4B = to_pwm_duty(left, MAX_DUTY);
    OCR3A = OCR3B = to_pwm_duty(right, MAX_DUTY);
    PORTB = robot->state ? PORTB & ~GREEN_LED : PORTB | GREEN_LED;
}

/* Each call samples one infrared sensor, with its emitter off and on, or else the battery. */
void board_poll_sensors(Robot *robot, uint16_t now_ms) {
    static uint8_t sensor_index;
    robot->button = !(PINJ & BUTTON);
    if (sensor_index < PROXIMITY_COUNT + GROUND_COUNT) {
        volatile uint8_t *port = sensor_index < PROXIMITY_COUNT ? &PORTA : &PORTJ;
        uint8_t emitter = _BV(sensor_index % PROXIMITY_COUNT);
        uint16_t dark_count = read_adc_channel(sensor_index);
        *port ^= emitter;
        _delay_us(200);
        robot->channels[sensor_index] = compute_reflection(dark_count, read_adc_channel(sensor_index));
        *port ^= emitter;
        sensor_index++;
    } else {
        PORTC |= BATTERY_SWITCH;
        _delay_us(200);
        robot->battery_mv = read_adc_channel(BATTERY_ADC) * FULL_BATTERY_MV / FULL_BATTERY_COUNT;
        PORTC &= ~BATTERY_SWITCH;
        sensor_index = 0;
    }
}
